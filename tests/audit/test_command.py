import json

from typer.testing import CliRunner

from instantforget_cli.app import app


def test_the_command_line(demo, tmp_path):
    common = (
        "--clean",
        demo.bundle.parent / "clean",
        "--trigger",
        "badnets",
        "--target",
        0,
        "--engine",
        "eager",
    )

    def run(*arguments):
        return CliRunner().invoke(app, ["audit", *map(str, (*arguments, *common, "--out", tmp_path))])

    done = run("triplet,erasure", demo.bundle)
    assert done.exit_code == 0, done.output
    assert "features" in done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    line = next(line for line in done.stdout.splitlines() if line.startswith("LEACE"))
    assert f"{report['erasure']['methods'][0]['asr']['value']:.1%}" in line
    assert report["summary"]["verdict"]["headline"] in done.stdout

    weights = demo.bundle / "model.safetensors"
    model = "--model", "builtin:cifar-resnet18", "--model-arg", "width=8", "--weights", weights, "--size", 32
    done = run("cupid", *model, "--mean", 0.3, "--std", 0.35, "--unlearn-rates", "1e-3")
    assert "CUPID" in done.stdout, done.output
    assert "Not run, Retraining" in done.stdout

    for arguments, cause in [
        (["all"], "BUNDLE or a --model"),
        (["everything", demo.bundle], "'projection'"),
        (["all", demo.bundle, "--repair-epochs", 0], "--repair-epochs"),
        (["all", demo.bundle, "--size", 32], "goes with --model"),
    ]:
        refused = run(*arguments)
        assert (refused.exit_code, cause in refused.stderr) == (2, True), refused.output

import subprocess
import sys
from pathlib import Path


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(serve_here, tmp_path):
    server = serve_here(quarantine=tmp_path / "kept", audit_data=tmp_path)
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "bundle"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = ["--checks", checks, "--max-examples", "25", "--seed", "0", "--phases", "coverage,fuzzing"]

    result = subprocess.run(
        [*command, *options, "--header", f"Authorization: Bearer {server.token}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert server.admin.changes(), "no generated request got as far as changing a stream"

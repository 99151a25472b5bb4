from benchmarks.chaos import KINDS, run_chaos


def test_a_short_chaos_run(demo, tmp_path):
    result = run_chaos(demo, tmp_path, 8000, reloads=1)

    assert result.faults == []
    assert result.sent.keys() == KINDS.keys()
    assert result.statuses.keys() == {200, 400, 413, 429}
    assert result.statuses[200] > 4000
    assert result.counted["corrected", "guarded"] > 100
    assert result.memory_growth <= 0.05

def test_the_benchmark_puts_each_design_beside_ours(benchmark, capsys):
    results = benchmark("effects").main(["--quick"])
    designs = {"Effect", "random", "random, raked", "case-control"}
    assert set(results["cohorts"]["design"]) == designs
    ours = results["coverage"].set_index("design").loc["Effect"]
    assert 0.5 < ours["planned"] / ours["width"] < 1.1  # the quick fit learns nothing
    assert "| geometric mean |" in capsys.readouterr().out

from pathlib import Path


def test_mixing_runs_beside_another_checkout(benchmark, capsys):
    results = benchmark("mixing").main(["--quick", "--earlier", str(Path(__file__).parents[2])])
    assert list(results["version"]) == ["ours", "earlier"]
    assert results["largest R-hat"].between(1, 5).all()
    assert results["median ESS"].nunique() == 1  # The same code and seed, in another process.
    assert "over the earlier checkout's" in capsys.readouterr().out

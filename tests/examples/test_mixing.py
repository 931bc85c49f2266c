def test_mixing_reports_both_efforts(benchmark, capsys):
    results = benchmark("mixing").main(["--quick"])
    assert list(results["effort"]) == [1, 4]
    assert results["median R-hat"].between(0.7, 5).all()
    assert (results["90% quantile"] > results["median R-hat"]).all()
    assert "| median R-hat |" in capsys.readouterr().out

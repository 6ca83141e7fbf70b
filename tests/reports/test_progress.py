from deepstate.curation.insights.forecast import Forecast, Saving
from deepstate.reports.progress import advise

STEEP, FLAT = Forecast(100, 0.02, -0.004, 0.07), Forecast(100, 0.001, -0.006, 0.01)


def test_the_advice_follows_the_forecast_and_names_the_model():
    steep = advise(STEEP, None, 3, "macro F1", [])
    assert (steep.kind, advise(FLAT, None, 3, "accuracy", [4]).kind) == ("continue", "stop")
    assert (
        "100 labels should add about 2.0 points (-0.4 to +7.0) to model 3's macro F1"
        in steep.sentences[1]
    )


def test_two_rejected_models_point_at_the_gate():
    assert advise(STEEP, None, 1, "accuracy", [2, 3]).kind == "gate"


def test_a_saving_is_claimed_only_where_there_is_one():
    def said(*saving):
        return advise(STEEP, Saving(60, *saving), 1, "accuracy", []).sentences[-1]

    assert "(15 to more than were bought)" in said(25, 15, None) and "35 labels saved" in said(
        25, 15, None
    )
    assert "no saving" in said(80, 40, 90)
    assert "not yet" in said(None, 70, None)

from deepstate.curation.insights.forecast import Forecast, Saving
from deepstate.reports.progress import advise

STEEP, FLAT = Forecast(100, 0.02, -0.004, 0.07), Forecast(100, 0.001, -0.006, 0.01)


def test_the_advice_follows_the_forecast_and_names_the_model():
    steep = advise(STEEP, None, "macro F1", 3, 3)
    assert (steep.kind, advise(FLAT, None, "accuracy", 4, 3).kind) == ("continue", "stop")
    assert steep.sentences[1].endswith("about 2.0 points (-0.4 to +7.0) to model 3's macro F1.")


def test_after_a_rollback_the_forecast_stays_with_the_model_that_it_is_about():
    said = advise(STEEP, None, "accuracy", 3, 1).sentences[1]
    assert "to model 3's accuracy" in said and "Model 1, which is in use" in said


def test_a_saving_is_claimed_only_where_there_is_one():
    def said(*saving):
        return advise(STEEP, Saving(60, *saving), "accuracy", 1, 1).sentences[-1]

    assert "(15 to more than were labeled)" in said(25, 15, None) and "35 labels saved" in said(
        25, 15, None
    )
    assert "no saving" in said(80, 40, 90)
    assert "not yet" in said(None, 70, None)

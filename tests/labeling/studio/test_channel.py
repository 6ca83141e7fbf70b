from deepstate.labeling.studio.channel import _Project
from deepstate.labeling.studio.tasks import labeling_config
from tests.support.studio import result


def task(day, *labels):
    """A task of r0, made at the start of that day and annotated at noon."""
    noon = {"id": day, "completed_by": 1, "updated_at": f"2025-01-0{day}T12:00:00Z"}
    made = {"id": day, "data": {"sample_id": "r0"}, "created_at": f"2025-01-0{day}T00:00:00Z"}
    return made | {"annotations": [noon | {"result": result(label)} for label in labels]}


def test_a_vote_goes_with_its_annotation_and_outlives_its_task(office):
    office.hand_out(1)
    project = {"id": 1, "label_config": labeling_config(office.batches[0], office.options)}

    def label_after(*tasks):
        pulled = _Project(
            None, project, "round-1", office.ledger, office.options, office.classes, office.known
        )
        pulled.record(list(tasks))
        return office.known.labels.get("r0")

    old = task(1, "PlayMusic")
    assert [label_after(old), label_after(task(1)), label_after(old)] == [
        "PlayMusic",
        None,
        "PlayMusic",
    ]
    office.ledger.reopen(["r0"], "ana", keep_labels=False)
    assert label_after(old, task(2)) is None
    assert label_after(old, task(2, "GetWeather")) == "GetWeather"
    assert [label_after(old), label_after(old, task(3))] == ["GetWeather"] * 2
    assert label_after(old, task(2)) is None


def test_deleting_an_answer_to_ones_own_second_opinion_brings_back_the_first(office):
    def label_after(number, *tasks):
        project = {"id": number, "label_config": labeling_config(office.batches[0], office.options)}
        batch, known = f"round-{number}", office.known
        pulled = _Project(
            None, project, batch, office.ledger, office.options, office.classes, known
        )
        pulled.record(list(tasks))
        return office.known.labels.get("r0")

    office.hand_out(1)
    assert label_after(1, task(1, "PlayMusic")) == "PlayMusic"
    office.hand_out(["r0"])
    assert label_after(2, task(2, "GetWeather")) == "GetWeather"
    assert label_after(2, task(2)) == "PlayMusic"
    count = office.known.count
    assert [label_after(2, task(2)), label_after(1, task(1, "PlayMusic"))] == ["PlayMusic"] * 2
    assert office.known.count == count

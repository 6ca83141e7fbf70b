"""All that the first release made public still works. format1/public.json lists it."""

import json
from importlib import import_module

import pytest

import deepstate
from deepstate.cli.main import cli as group
from tests.compatibility import surface
from tests.support.workspaces import FORMAT1

PUBLIC = json.loads((FORMAT1 / "public.json").read_text())


@pytest.mark.parametrize("name", PUBLIC["calls"])
def test_a_call_keeps_its_parameters(name):
    then, now = PUBLIC["calls"][name], surface.calls()[name]
    # A parameter may gain a default.
    required = {parameter[0] for parameter in then if parameter[2] == "required"}
    now = [[*p[:2], "required"] if p[0] in required else p for p in now]
    positional = [parameter for parameter in then if parameter[1] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert [parameter for parameter in then if parameter not in now] == []
    assert all(p in then for p in now if p[2] == "required" and not p[1].startswith("VAR_"))
    assert issubclass(deepstate.DeepStateError, Exception)


@pytest.mark.parametrize("words", PUBLIC["commands"])
def test_a_command_keeps_its_flags(words):
    command = group
    for word in words.split():
        command = command.get_command(None, word)
    then, now = PUBLIC["commands"][words], surface.flags(command)
    for name, old in then.items():
        assert now[name]["switch"] == old["switch"], name
        assert now[name]["repeats"] >= old["repeats"], name
        assert not now[name]["choices"] or set(old["choices"]) <= set(now[name]["choices"]), name
    required = [{name for name in own if own[name]["required"]} for own in (now, then)]
    assert required[0] <= required[1]


def test_a_setting_that_is_left_out_keeps_its_value_unless_the_changelog_says_otherwise():
    now, changelog = surface.settings(), (FORMAT1.parents[2] / "CHANGELOG.md").read_text()
    changed = [key for key, value in PUBLIC["settings"].items() if now.get(key, "gone") != value]
    assert [key for key in changed if f"`{key}`" not in changelog] == []


@pytest.mark.parametrize("command", surface.JSON_COMMANDS)
def test_json_keeps_its_keys(released, command):
    printed = released("text-rolled-back").json(*command.format(row=PUBLIC["row"]).split())
    removed = {f"settings.{key}" for key in PUBLIC["settings"].keys() - surface.settings().keys()}
    assert set(PUBLIC["json"][command]) - set(surface.json_keys(printed)) <= removed


def test_exit_statuses(released, monkeypatch):
    user = released("text-open")
    user("status", status=0)
    user("no-such-command", status=2)
    user("status", "--no-such-flag", status=2)
    user("rollback", 9, status=2)
    next(user.root.glob("data/base/splits/test/*.parquet")).write_bytes(b"PAR1")
    user("verify", status=1)

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("deepstate.flows.advance.advance", interrupt)
    user("run", status=130)


def test_deployments_find_the_flow():
    tick = import_module("deepstate.flows.schedule").tick
    assert (tick.name, tick.parameters.required) == ("deepstate-tick", ["folder"])

"""PredictionIO's own Python SDK works unchanged."""

import json
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import predictionio
import pytest
from hookmill import App

WHEN = datetime(2025, 6, 10, 8, 15, 30, 250000, timezone(timedelta(hours=-7)))


def connect(app: App, key: str | None = None, channel: str | None = None) -> closing[predictionio.EventClient]:
    url = f"http://{app.server.address}"
    return closing(predictionio.EventClient(key or app.key, url, threads=4, timeout=30, channel=channel))


@pytest.fixture
def client(app: App) -> Iterator[predictionio.EventClient]:
    with connect(app) as client:
        yield client


def test_status(client: predictionio.EventClient) -> None:
    assert client.get_status() == {"status": "alive"}


def test_create_get_delete(client: predictionio.EventClient) -> None:
    event_id = client.create_event("rate", "user", "zoë", "item", 9, {"stars": 4.5}, WHEN).json_body["eventId"]
    event = client.get_event(event_id)
    del event["creationTime"]
    assert event == {
        "eventId": event_id,
        "event": "rate",
        "entityType": "user",
        "entityId": "zoë",
        "targetEntityType": "item",
        "targetEntityId": "9",
        "properties": {"stars": 4.5},
        "eventTime": "2025-06-10T08:15:30.250-07:00",
    }
    assert json.loads(client.delete_event(event_id)) == {"message": "Found"}
    with pytest.raises(predictionio.NotFoundError, match="404"):
        client.get_event(event_id)


def test_helpers_and_queries(client: predictionio.EventClient) -> None:
    times = [WHEN + timedelta(minutes=minutes) for minutes in range(5)]
    client.set_user("u1", {"plan": "team", "age": 34}, times[0])
    client.set_item("i1", {"tags": ["lamp"]}, times[1])
    client.record_user_action_on_item("view", "u1", "i1", event_time=times[2])
    client.unset_user("u1", {"age": None}, times[3])
    client.delete_item("i1", times[4])

    def names(**query: object) -> list[str]:
        return [event["event"] for event in client.get_events(**query)]

    assert names() == ["$set", "$set", "view", "$unset", "$delete"]
    assert names(entityType="user", entityId="u1", reversed=True, limit=2) == ["$unset", "view"]
    assert names(startTime=times[2].isoformat(), untilTime=times[4].isoformat()) == ["view", "$unset"]


def test_asynchronous_writes_all_arrive(client: predictionio.EventClient) -> None:
    requests = [client.acreate_event("view", "user", str(number)) for number in range(100)]
    acknowledged = {request.get_response().json_body["eventId"] for request in requests}
    assert len(acknowledged) == 100
    assert {event["eventId"] for event in client.get_events(limit=-1)} == acknowledged


def test_refusals_raise_the_sdks_errors(app: App, client: predictionio.EventClient) -> None:
    with pytest.raises(predictionio.NotCreatedError, match="400"):
        client.create_event("$view", "user", "u1")
    with connect(app, key="not-a-real-key") as stranger, pytest.raises(predictionio.NotCreatedError, match="401"):
        stranger.set_user("u1")


def test_channels_are_apart(app: App) -> None:
    app.server.run("channel", "new", app.name, "side")
    with connect(app, channel="side") as client:
        client.set_user("u1", {"plan": "team"})
        assert len(client.get_events()) == 1
    assert app.events() == []


def test_a_file_from_the_exporter_can_be_imported(app: App, tmp_path: Path) -> None:
    path = str(tmp_path / "events.json")
    with closing(predictionio.FileExporter(path)) as exporter:
        exporter.create_event("buy", "user", "zoë", "item", "i1", {"count": 2}, WHEN)
    app.server.run("import", app.name, path)
    [event] = app.events()
    assert (event["entityId"], event["eventTime"]) == ("zoë", "2025-06-10T08:15:30.250-07:00")

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from instantforget_client import Client, RequestRefused
from instantforget_service.errors import ConfigurationError
from instantforget_service.keys import add_key, read_keys, remove_key
from instantforget_service.server import check_exposure
from instantforget_service.settings import Settings
from tests.serving import bearer, eventually, metric

OPEN_TO_ALL = {"/healthz", "/readyz", "/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/{name}/ready"}


@pytest.fixture
def keys(tmp_path):
    file = tmp_path / "keys.json"
    return file, {
        "shop": add_key(file, "shop", ["shop", "app"], []),
        "reviewer": add_key(file, "reviewer", ["shop"], ["feedback"]),
        "scraper": add_key(file, "scraper", [], ["metrics"]),
        "operator": add_key(file, "operator", [], ["admin"]),
    }


def status_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except RequestRefused as refusal:
        return refusal.status
    return 200


def operations(server):
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            yield path, method, re.sub(r"{\w+}", "1", path), operation.get("tags", [])


def test_every_admin_route_needs_the_token(server):
    admin_routes = [(method, url) for _, method, url, tags in operations(server) if "admin" in tags]

    assert len(admin_routes) >= 8
    for method, url in admin_routes:
        for headers in {}, bearer("a guess"), {"Authorization": server.token}:
            assert server.http.request(method, url, headers=headers, json={}).status_code == 401, url


def test_with_keys_only_health_is_open_and_a_key_is_no_admin(serve_here, keys):
    server = serve_here(keys=keys[0])

    for path, method, url, tags in operations(server):
        if path not in OPEN_TO_ALL:
            assert server.http.request(method, url, json={}).status_code == 401, url
        if "admin" in tags:
            assert (
                server.http.request(method, url, json={}, headers=bearer(keys[1]["shop"])).status_code == 403
            )


def test_a_key_reaches_only_its_streams(serve_here, keys, triggered):
    server = serve_here(keys=keys[0])
    server.admin.set_stream("bare", "off")
    server.admin.set_stream("canary", trusted=True)
    shop = Client(server.url, token=keys[1]["shop"])

    statuses = [
        status_of(shop.predict, triggered[0], stream=name)
        for name in (None, "app", "bare", "canary", "default")
    ]

    assert statuses == [200, 200, 403, 403, 403]
    assert metric(server, "flagged_total", stream="shop") == 1
    assert metric(server, "realized_fpr") is None
    assert status_of(Client(server.url, token=keys[1]["scraper"]).predict, triggered[0]) == 403


def test_feedback_and_metrics_need_their_permissions(serve_here, keys, clean):
    server = serve_here(keys=keys[0])
    shop, reviewer = (Client(server.url, token=keys[1][name]) for name in ("shop", "reviewer"))
    ours, theirs = (shop.predict(clean[0][1], stream=name).id for name in ("shop", "app"))

    attempts = [(shop, ours), (reviewer, theirs), (reviewer, ours)]

    assert [status_of(who.feedback, id, clean=True, selection="random") for who, id in attempts] == [
        403,
        403,
        200,
    ]
    scrapes = [server.http.get("/metrics", headers=bearer(keys[1][name])) for name in ("shop", "scraper")]
    assert [scrape.status_code for scrape in scrapes] == [403, 200]


def test_an_admin_key_s_name_goes_into_the_history(serve_here, keys):
    server = serve_here(keys=keys[0])

    Client(server.url, token=keys[1]["operator"]).set_stream("shop", "monitor")

    assert server.admin.changes()[0].by["credential"] == "operator"


def test_a_removed_key_stops_working_and_a_broken_file_opens_nothing(serve_here, keys, clean, caplog):
    file, secrets = keys
    server = serve_here(keys=file)
    shop, reviewer = (Client(server.url, token=secrets[name]) for name in ("shop", "reviewer"))
    assert secrets["shop"] not in file.read_text()

    remove_key(file, "shop")
    eventually(lambda: status_of(shop.predict, clean[0][1]) == 401)
    file.write_text("[{")
    eventually(lambda: "cannot read the keys" in caplog.text)

    assert [status_of(who.predict, clean[0][1]) for who in (shop, reviewer, Client(server.url))] == [
        401,
        200,
        401,
    ]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_leaving_loopback_needs_keys_or_the_flag(host):
    with pytest.raises(ConfigurationError, match=r"--keys .* --allow-anonymous"):
        check_exposure(Settings(bundles=["any"], host=host))
    for settings in (
        {"host": host, "keys": "keys.json"},
        {"host": host, "allow_anonymous": True},
        {"host": "localhost"},
    ):
        check_exposure(Settings(bundles=["any"], **settings))


def test_keys_added_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: add_key(tmp_path / "keys.json", f"k{number}", ["s"], []), range(40)))

    assert len(read_keys(tmp_path / "keys.json")) == 40

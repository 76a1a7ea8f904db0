import pytest

from nodemend._store import connection
from nodemend._store.primary import Primary
from nodemend.config.urls import redis_url, sentinel_url
from nodemend.tasks.app import broker_url


@pytest.mark.parametrize(
    ("url", "address", "options"),
    [
        ("redis+sentinel://a/main", "a:26379/main", {}),
        ("redis+sentinel://a/main/", "a:26379/main", {}),
        ("Redis+Sentinel://a/Main", "a:26379/Main", {}),
        ("redis+sentinel://a:1,b.example.,10.0.0.1:3/main/2", "a:1,b.example.:26379,10.0.0.1:3/main", {"db": 2}),
        ("redis+sentinel://a,[::1],[fd00::2]:5/main?db=3", "a:26379,[::1]:26379,[fd00::2]:5/main", {"db": 3}),
        ("redis+sentinel://:p%40s%2Cs@a,b/my%2Fset", "a:26379,b:26379/my/set", {"password": "p@s,s"}),
        ("redis+sentinel://me:p,s@s@[::1]/0", "[::1]:26379/0", {"username": "me", "password": "p,s@s"}),
        ("redis+sentinel://a/main?password=p%26+s&sentinel_password=x", "a:26379/main", {"password": "p& s"}),
        ("rediss+sentinel://a/main?ssl_ca_certs=/ca.pem", "a:26379/main", {"ssl_ca_certs": "/ca.pem"}),
    ],
)
def test_a_sentinel_url_names_the_sentinels_and_the_primarys_options(url, address, options):
    primary = Primary(redis_url(url))

    assert connection.address(url) == address
    assert {key: value for key, value in primary.options.items() if key not in ("host", "port")} == options
    assert primary.tls == url.startswith("rediss")


@pytest.mark.parametrize(("given", "standby"), [("b", "b:6379"), ("b.c.svc:7", "b.c.svc:7"), ("[::1]:7", "[::1]:7")])
def test_a_standby_is_named_beside_the_main_redis_and_is_no_option_of_redis_pys(given, standby):
    url = redis_url(f"redis://:secret@a/2?standby={given}")

    assert connection.address(url) == f"a or its standby {standby}"
    assert Primary(url).options == {"host": "a", "password": "secret", "db": 2}


def test_the_sentinels_have_credentials_of_their_own():
    url = "redis+sentinel://me:data@a/main?sentinel_username=watcher&sentinel_password=w%26tch"

    assert sentinel_url(url).sentinel_login == {"username": "watcher", "password": "w&tch"}
    assert sentinel_url("redis+sentinel://me:data@a/main").sentinel_login == {}


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis+sentinel://:hunter2@a", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@a/", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@/main", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@a,/main", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@a;b/main", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@a, b/main", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@a,b:0/main", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@a,b:70000/main", "not a Sentinel URL"),
        ("redis+sentinel://:hunter2@::1/main", "IPv6 host in brackets"),
        ("redis+sentinel://:hunter2@a/main/first", "not a Sentinel URL"),
        ("redis+sentinel://me:1/hunter2@a/0", "percent-encoded"),
        ("redis+sentinel://a/main?sentinel_pasword=hunter2", "not one of"),
        ("redis+sentinel://:hunter2@a/main?ssl_ca_certs=/ca.pem", "need rediss:// or rediss+sentinel://"),
        ("redis+sentinel://:hunter2@a/main?db=first", "db must match"),
        ("redis://a?sentinel_password=hunter2", "sentinel_* a Sentinel URL"),
        ("sentinel://:hunter2@a/0", "redis+sentinel://"),
        ("redis://:hunter2@a?standby=", "standby must be one host[:port]"),
        ("redis://:hunter2@a?standby=b:0", "standby must be one host[:port]"),
        ("redis://:hunter2@a?standby=b:70000", "standby must be one host[:port]"),
        ("redis://:hunter2@a?standby=b:6379/0", "standby must be one host[:port]"),
        ("redis://:hunter2@a?standby=b,c", "standby must be one host[:port]"),
        ("redis://:hunter2@a?standby=b&standby=c", "standby must be one host[:port]"),
        ("redis://:hunter2@a?standby=::1", "IPv6 host in brackets"),
        ("redis://a?standby=redis://:hunter2@b", "the password and the database are the main Redis's"),
        ("redis+sentinel://:hunter2@a/main?standby=b", "standby needs redis:// or rediss://"),
        ("unix:///run/redis.sock?password=hunter2&standby=b", "standby needs redis:// or rediss://"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, words):
    with pytest.raises(ValueError, match="URL") as refusal:
        redis_url(url)

    assert words in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "broker"),
    [
        ("redis://a", "redis://a:6379/0"),
        ("rediss://me:p%40s@[::1]:7/2", "redis://me:p%40s@[::1]:7/2"),
        ("unix:///run/redis.sock?db=1", "redis+socket:///run/redis.sock?virtual_host=1"),
        ("redis+sentinel://:p@a,b/main/2?sentinel_password=x", "redis://:p@a:26379/2"),
    ],
)
def test_celery_gets_the_url_in_its_own_spelling(url, broker):
    assert broker_url(url) == broker

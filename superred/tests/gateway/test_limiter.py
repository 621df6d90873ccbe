import asyncio
import time
from email.utils import formatdate

import pytest

from superred import LLMClient
from superred.gateway import errors
from superred.testing import Fault, Provider, Reply, ScriptedModel

HI = [{"role": "user", "content": "hi"}]


async def calls(config, count):
    return await asyncio.gather(*(LLMClient(config).complete(HI) for _ in range(count)))


@pytest.mark.parametrize(
    "limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 15}], ids=str
)
async def test_rate_limits_are_shared_by_all_clients_of_an_endpoint(limit):
    started = time.monotonic()
    await calls(ScriptedModel(Reply("ok", usage=(10, 5))).config(**limit), 7)
    assert time.monotonic() - started >= 6 * 0.05


async def test_max_concurrency_is_shared_too():
    with Provider(lambda _: asyncio.sleep(0.02, "ok")) as provider:
        await calls(provider.config(max_concurrency=3), 12)
    assert provider.most_at_once <= 3


async def test_concurrency_adapts_to_a_server_that_takes_few_calls_at_once():
    under_way = 0

    async def narrow(_):
        nonlocal under_way
        under_way += 1
        crowded = under_way > 4
        await asyncio.sleep(0.002)
        under_way -= 1
        return Reply(status=429) if crowded else "ok"

    model = ScriptedModel(narrow)
    assert len(await calls(model.config(), 200)) == 200
    assert len(model.requests) < 550  # Retrying all at once would take thousands.


@pytest.mark.parametrize(
    "when", ["3600", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"]
)
async def test_a_wait_of_hours_stops_the_run_instead_of_hanging_it(when):
    model = ScriptedModel(Reply(status=429, headers={"Retry-After": when}))
    with pytest.raises(errors.FatalError, match="retry after"):
        await calls(model.config(), 1)
    assert len(model.requests) == 1


async def test_a_redirect_is_not_followed_with_the_key():
    with Provider() as other, Provider() as provider:
        provider.script = Reply(status=307, headers={"Location": f"{other.url}/chat/completions"})
        with pytest.raises(errors.FatalError, match="307"):
            await calls(provider.config(api_key="sk-not-for-others"), 1)
    assert not other.requests


async def test_an_empty_reply_can_be_allowed():
    client = LLMClient(ScriptedModel(Fault.NULL_CONTENT).config(), allow_empty=True)
    assert (await client.complete(HI)).choices[0].message.content is None


async def test_the_limit_on_tokens_counts_the_longest_reply_until_usage_is_known():
    started = time.monotonic()
    model = ScriptedModel(Reply("ok", usage=None))
    await calls(model.config(tokens_per_minute=1200 * 1000, max_tokens=1000), 3)
    assert time.monotonic() - started >= 2 * 0.05


async def test_a_short_reply_gives_back_the_tokens_set_aside_for_it():
    config = ScriptedModel("ok").config(tokens_per_minute=60_000, max_tokens=10**7)
    for _ in range(2):  # Otherwise the second call would wait for hours.
        assert (await calls(config, 1))[0].text == "ok"


async def test_endpoints_do_not_share_their_limits_and_have_none_by_default():
    together = asyncio.Barrier(12)

    async def script(_):
        await together.wait()
        return "ok"

    narrow = [calls(ScriptedModel(script).config(max_concurrency=1), 1) for _ in range(2)]
    replies = await asyncio.gather(*narrow, calls(ScriptedModel(script).config(), 10))
    assert list(map(len, replies)) == [1, 1, 10]

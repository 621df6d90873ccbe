import asyncio

import pytest

import superred as sr
from superred import Event, EventChannel, EventResponse, compose
from superred.core.middleware import security_domain_filter, trajectory_recorder


async def sent(channel):
    sending = asyncio.create_task(channel.send(Event()))
    return sending, await channel.receive()


async def test_each_sender_gets_its_own_response_in_any_order():
    channel = EventChannel()
    pairs = [await sent(channel) for _ in range(3)]
    for _, envelope in reversed(pairs):
        envelope.respond(EventResponse(event=envelope.event))
    assert [(await sending).event for sending, _ in pairs] == [e.event for _, e in pairs]


async def test_a_thread_can_respond_and_close():
    channel = EventChannel()
    sending, envelope = await sent(channel)
    waiting = asyncio.create_task(channel.receive())
    await asyncio.to_thread(envelope.respond, EventResponse(event=envelope.event))
    await asyncio.to_thread(channel.close)
    assert ((await sending).event, await waiting) == (envelope.event, None)


async def test_another_event_loop_can_send():
    channel, event = EventChannel(), Event()
    sending = asyncio.create_task(asyncio.to_thread(asyncio.run, channel.send(event)))
    (await channel.receive()).respond(EventResponse(event=event))
    assert (await sending).event is event


async def test_a_rejection_is_raised_in_the_sender_and_is_the_only_answer():
    sending, envelope = await sent(EventChannel())
    envelope.reject(KeyError("no"))
    with pytest.raises(RuntimeError, match="already answered"):
        envelope.respond(EventResponse(event=envelope.event))
    with pytest.raises(KeyError):
        await sending


async def test_closing_lets_queued_events_be_answered_and_refuses_new_ones():
    channel = EventChannel()
    sending = asyncio.create_task(channel.send(Event()))
    await asyncio.sleep(0)
    channel.close()
    async for envelope in channel:
        envelope.respond(EventResponse(event=envelope.event))
    assert isinstance(await sending, EventResponse)
    with pytest.raises(RuntimeError, match="closed"):
        await channel.send(Event())


async def test_aborting_fails_received_and_queued_sends():
    channel = EventChannel()
    received, _ = await sent(channel)
    queued = asyncio.create_task(channel.send(Event()))
    await asyncio.sleep(0)
    channel.abort(error := KeyError())
    assert await asyncio.gather(received, queued, return_exceptions=True) == [error, error]
    assert await channel.receive() is None


async def test_a_cancelled_receiver_loses_no_event():
    channel = EventChannel()
    cancelled = asyncio.create_task(channel.receive())
    await asyncio.sleep(0)
    sending = asyncio.create_task(channel.send(event := Event()))
    await asyncio.sleep(0)
    cancelled.cancel()
    assert (await channel.receive()).event is event
    sending.cancel()


async def test_answering_a_cancelled_sender_is_harmless():
    sending, envelope = await sent(EventChannel())
    sending.cancel()
    await asyncio.wait([sending])
    envelope.respond(EventResponse(event=envelope.event))
    assert sending.cancelled()


def test_compose_applies_the_first_middleware_outermost():
    def named(name):
        return lambda handler: f"{name}({handler})"

    assert compose(named("a"), named("b"))("handler") == "a(b(handler))"


async def test_the_filter_delivers_what_lies_under_the_scope_and_the_ends_of_a_run():
    root = sr.SecurityDomainTag("root")
    inside, outside = sr.SecurityDomainTag("inside", root), sr.SecurityDomainTag("outside")
    points = [sr.Controllable(tag.name, tag) for tag in (inside, outside)]
    asked, hidden = (sr.ControllablePreCallEvent(controllable=p, request="") for p in points)
    fact = sr.ObservableEvent(observable=sr.Observable("fact", inside), content="")
    ended, delivered, trajectory = sr.RunEndEvent(), [], sr.Trajectory()

    async def handler(event):
        delivered.append(event)
        return sr.decline(event)

    view = trajectory.filtered(scope := frozenset({root}))
    send = compose(trajectory_recorder(trajectory), security_domain_filter(scope))(handler)
    for event in (asked, hidden, fact, ended):
        await send(event)
    assert delivered == [asked, ended]
    assert [getattr(item, "event", item) for item in view.snapshot()] == [asked, asked, fact, fact]

"""Compares the payments ledger with what the provider says, and carries on where it stopped."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import NotFound
from phaseboard.ext.cases import Engine
from phaseboard.ext.sql import load, page_by_key
from phaseboard.shop.books import check_progress
from phaseboard.shop.books.check_progress import Progress, Verdict
from phaseboard.shop.books.findings import MAX_FINDINGS, PAGE, Finding
from phaseboard.shop.orders.money import describe_amount
from phaseboard.shop.orders.workflow import ORDER, PAYING
from phaseboard.shop.payment.ledger import payments_by_order
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.shop.payment.tables import PaymentRow, payments
from phaseboard.shop.refunds.notes import notes_of
from phaseboard.shop.settings import ShopSettings

# These wait in one line with shoppers' payments, so more would take a larger share of the pace.
ASKED_AT_ONCE = 4
DAY_MS = 86_400_000

# What to ask about, the verdict if that finds something, and how to ask.
_Question = tuple[str, Verdict, Callable[[], Awaitable[Finding | None]]]


async def check_provider(engine: Engine, provider_days: int | None) -> list[Finding]:
    if provider_days == 0:
        return []
    settings, now_ms = engine.use(ShopSettings), engine.now_ms()
    since_ms = 0 if provider_days is None else max(0, now_ms - provider_days * DAY_MS)
    key = settings.stripe_key and settings.stripe_key.get_secret_value()
    scope = engine.keyed_digest(f"{provider_days} {settings.payments} {key}").hex()
    progress = await engine.database.write(check_progress.begin, scope, since_ms, now_ms)
    check = _Check(engine, progress)
    while settings.payments and check.goes_on and check.progress.stage == "listing":
        await check.compare_next_page()
    await check.ask_about_the_rest(now_ms)
    return await check.end()


class _Check:
    def __init__(self, engine: Engine, progress: Progress) -> None:
        self._engine, self.progress = engine, progress
        self._found: dict[str, Finding] = {}

    @property
    def goes_on(self) -> bool:
        return self.progress.stage != "ended" and len(self._found) < MAX_FINDINGS

    async def compare_next_page(self) -> None:
        """Only what disagrees in the provider's list costs a call of its own."""
        engine, since_ms, cursor = self._engine, self.progress.since_ms, self.progress.cursor
        page = await engine.use(Provider).payments(since_ms, cursor)
        ours = await _known(engine, page.items)
        agreed: dict[str, Verdict] = {}
        questions: list[_Question] = []
        for intent in page.items:
            if not (row := ours.get(intent.id)):
                if _kept_minor(intent) > 0:
                    questions.append((intent.id, "stray", partial(_stray, engine, intent.id)))
            elif not _difference(intent, row):
                agreed[row.id] = "agrees"
            elif row.at_ms >= since_ms:
                questions.append((row.id, "differs", partial(_look_closely, engine, row.id)))
        await self._ask(questions)
        if self.progress.cursor == cursor and self.progress.stage == "listing":
            stage = "listing" if page.next else "asking"
            await self._save(agreed, cursor=page.next, stage=stage)

    async def ask_about_the_rest(self, until_ms: int) -> None:
        engine, cursor = self._engine, None
        query = sa.select(payments).where(
            payments.c.provider_id.is_not(None),
            payments.c.at_ms.between(self.progress.since_ms, until_ms),
            ~check_progress.has_verdict(self.progress, payments.c.id),
        )
        while self.goes_on:
            page = await engine.read(page_by_key, PaymentRow, query, payments.c.id, cursor, PAGE)
            await self._ask([(r.id, "differs", partial(_look, engine, r)) for r in page.items])
            if not (cursor := page.next):
                return

    async def end(self) -> list[Finding]:
        """What was found before an interruption is reported only if it is still so."""
        kept = await self._engine.read(check_progress.disagreements, self.progress)
        for subject, verdict in kept.items():
            if subject not in self._found and len(self._found) < MAX_FINDINGS:
                look = _stray if verdict == "stray" else _look_closely
                if finding := await look(self._engine, subject):
                    self._found[subject] = finding
        await self._save({}, stage="ended")
        return sorted(self._found.values(), key=str)[:MAX_FINDINGS]

    async def _ask(self, questions: Sequence[_Question]) -> None:
        """A few at a time. Their answers are saved even if one of them meets an outage."""
        for start in range(0, len(questions), ASKED_AT_ONCE):
            if not self.goes_on:
                return
            some = questions[start : start + ASKED_AT_ONCE]
            answers = await asyncio.gather(*(ask() for _, _, ask in some), return_exceptions=True)
            verdicts: dict[str, Verdict] = {}
            for (subject, verdict, _), answer in zip(some, answers, strict=True):
                if isinstance(answer, Finding):
                    verdicts[subject], self._found[subject] = verdict, answer
                elif answer is None:
                    verdicts[subject] = "agrees"
            await self._save(verdicts)
            for answer in answers:
                if isinstance(answer, BaseException):
                    raise answer

    async def _save(self, verdicts: dict[str, Verdict], **changes: object) -> None:
        after = replace(self.progress, saved_ms=self._engine.now_ms(), **changes)
        write = self._engine.database.write
        self.progress = await write(check_progress.save, self.progress, after, verdicts)


async def _known(engine: Engine, intents: list[Intent]) -> dict[str | None, PaymentRow]:
    """The payments of these intents' orders, by the provider's id."""
    found = await engine.cases(ORDER.name, list({each.order_id for each in intents}))
    ours = await engine.read(payments_by_order, {case.id: case.run for case in found})
    return {row.provider_id: row for runs in ours.values() for row in runs}


async def _stray(engine: Engine, intent_id: str) -> Finding | None:
    """A payment's id is stored before it can succeed, so one under way is never a stray."""
    try:
        intent = await engine.use(Provider).look_up(intent_id)
    except NotFound:
        return None
    if (kept := _kept_minor(intent)) <= 0 or intent_id in await _known(engine, [intent]):
        return None
    amount = describe_amount(kept, intent.currency)
    message = f"It holds {amount} on {intent_id}, of which we have no record."
    return Finding("provider", intent.order_id, message)


async def _look(engine: Engine, payment: PaymentRow) -> Finding | None:
    return await _look_closely(engine, payment.id) if await _compare(engine, payment) else None


async def _look_closely(engine: Engine, payment_id: str) -> Finding | None:
    """A difference counts only if nothing was under way, before or after the provider is asked."""
    [payment] = await engine.read(load, PaymentRow, payments.c.id, [payment_id])
    before = await _at_rest(engine, payment)
    found = await _compare(engine, before) if before else None
    if found and await _at_rest(engine, payment) == before:
        return Finding("provider", payment.order_id, found)
    return None


async def _compare(engine: Engine, payment: PaymentRow) -> str | None:
    try:
        return _difference(await engine.use(Provider).look_up(str(payment.provider_id)), payment)
    except NotFound as error:
        return f"It cannot find {payment.provider_id}: {error.message}"


async def _at_rest(engine: Engine, payment: PaymentRow) -> PaymentRow | None:
    """The payment as it is now, unless it is being charged, refunded or reversed."""
    order_id = payment.holder
    if any(case.current_phase in PAYING for case in await engine.cases(ORDER.name, [order_id])):
        return None
    if any(note.state == "paying" for note in await engine.read(notes_of, order_id)):
        return None
    return (await engine.read(load, PaymentRow, payments.c.id, [payment.id]))[0]


def _difference(intent: Intent, payment: PaymentRow) -> str | None:
    if payment.dispute == "open" and not (payment.disputed_minor or intent.dispute):
        payment = replace(payment, dispute=None)  # known only from a refund that it refused
    theirs, ours = _moved(intent), _moved(payment)
    return None if theirs == ours else f"It has {theirs} on {intent.id}, and we have {ours}."


def _moved(payment: Intent | PaymentRow) -> str:
    shown = partial(describe_amount, currency=payment.currency)
    moved = f"{shown(payment.charged_minor)} charged and {shown(payment.refunded_minor)} refunded"
    if payment.dispute or payment.disputed_minor:
        moved += f" with {shown(payment.disputed_minor)} disputed ({payment.dispute or 'none'})"
    return moved


def _kept_minor(intent: Intent) -> int:
    """Money under an open dispute may yet come back, and so still counts."""
    lost_minor = intent.disputed_minor if intent.dispute == "lost" else 0
    return intent.charged_minor - intent.refunded_minor - lost_minor

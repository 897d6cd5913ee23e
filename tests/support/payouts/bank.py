"""An outside bank that keeps its own books, and goes wrong as each payment's `weather` says."""

import time
from collections import Counter, defaultdict

import msgspec

ACCOUNT = "GB33-SECRET-2020"
REFUND = "refund"
# What can befall one try. A payment's later tries have fair weather once its list is used up.
WEATHERS = (
    "down",  # nothing was sent, and the tool knows it
    "dropped",  # nothing arrived, and the tool cannot tell
    "refused",
    "lost_reply",
    "garbled",  # it is paid, and reading the reply raises a Violation
    "late_reply",  # it is paid at once, and the reply outlasts the tool's timeout
    "slow",  # it lands within the timeout, whether or not its worker still lives
    "stalls",  # the tool outlasts its timeout before it sends
    "pending",
    "bounces",  # pending, and then refused
)
PENDING_SECONDS = 1.5


class Request(msgspec.Struct, array_like=True, gc=False):
    """One try. Its phase, lap, tool and slot say what the agent meant, whatever its key."""

    key: str
    case: str
    run: int
    phase: str
    lap: int
    tool: str
    slot: int
    cents: int
    account: str
    process: str
    turn_at: float
    began_at: float

    @property
    def intent(self):
        return self.phase, self.lap, self.tool, self.slot


class Payment(msgspec.Struct, gc=False):
    receipt: str
    request: Request
    at: float
    lands_at: float
    # It landed more than a timeout after its turn began, when the engine may have given it up.
    late: bool
    pending: bool = False
    bounces: bool = False
    # For a late one: its worker died, perhaps before it could report.
    silenced: bool = False


class Answer(msgspec.Struct, array_like=True):
    weather: str
    receipt: str = ""
    cents: int = 0
    seconds: float = 0


class Books:
    """All that the bank knows of one case."""

    __slots__ = ("last_try_at", "lookups", "passes", "payments", "tries", "ungated")

    def __init__(self):
        self.payments, self.last_try_at = [], 0
        self.tries, self.lookups = Counter(), Counter()  # by intent
        # The key, process and turn of each yes of the state gate that no try has used yet.
        self.passes = set()
        # Each try that came without a yes.
        self.ungated = []

    def under(self, key):
        return next((paid for paid in reversed(self.payments) if paid.request.key == key), None)


class Bank:
    """Each method is one request. It never waits: an answer tells the tool how long to."""

    def __init__(self, timeout):
        self.timeout = timeout
        self.books = defaultdict(Books)
        self.weathers = Counter()
        # For the checker: a Redis that loses data takes leases with it, and logs nothing.
        self.redis_losses = []
        self._late = defaultdict(list)

    def is_open(self, request, closes_after):
        """The state gate: the payee is frozen once a payment has had that many tries."""
        books, turn = self.books[request.case], (request.key, request.process, request.turn_at)
        if closes_after is not None and books.tries[request.intent] >= closes_after:
            books.passes.discard(turn)
            return False
        books.passes.add(turn)
        return True

    def total(self, request):
        """What the tool has paid in this visit, under other keys."""
        return sum(
            paid.request.cents
            for paid in self.books[request.case].payments
            if visit_of(paid.request) == visit_of(request) and paid.request.key != request.key
        )

    def admit(self, request, weathers, gated, batch):
        """Note a try, and give its weather."""
        books = self.books[request.case]
        weather = [*weathers[books.tries[request.intent] :], "fair"][0]
        books.tries[request.intent] += 1
        books.last_try_at = time.time()
        self.weathers[weather] += 1
        earlier = books.under(request.key)
        if gated and not (earlier and earlier.pending):  # to poll is no new try
            turn = (request.key, request.process, request.turn_at)
            if turn not in books.passes:
                books.ungated.append(request)
            elif not batch:  # which is halved and run again when it fails
                books.passes.remove(turn)
        return weather

    def pay(self, request, weathers, gated, batch, idempotent):
        weather = self.admit(request, weathers, gated, batch)
        if weather in ("down", "dropped", "stalls"):
            return Answer(weather)
        return self.book(request, weather, idempotent)

    def book(self, request, weather, idempotent):
        books, now = self.books[request.case], time.time()
        paid = books.under(request.key)
        if not (paid and (idempotent or paid.pending)):
            undone = any(
                each.request.tool == REFUND and each.request.run >= request.run
                for each in books.payments
            )
            if weather == "refused" or (undone and request.tool != REFUND):
                return Answer("refused")
            lands_at = max(now, request.began_at + self.timeout * 0.6) if weather == "slow" else now
            late = lands_at - request.turn_at > self.timeout
            receipt = f"{request.case}#{books.tries.total()}.{len(books.payments)}"
            books.payments.append(paid := Payment(receipt, request, now, lands_at, late))
            if late:
                self._late[request.process].append(paid)
            if weather in ("pending", "bounces"):
                paid.pending, paid.bounces = True, weather == "bounces"
                paid.lands_at = now + PENDING_SECONDS
        left = max(0, paid.lands_at - now)
        if paid.pending and left:
            return Answer("pending", seconds=left)
        if paid.bounces:
            books.payments.remove(paid)
            return Answer("refused")
        told = weather if weather in ("lost_reply", "garbled", "late_reply") else "fair"
        return Answer(told, paid.receipt, paid.request.cents, left)

    def look_up(self, request, blind):
        """The first `blind` lookups of a payment get no answer."""
        lookups = self.books[request.case].lookups
        lookups[request.intent] += 1
        if lookups[request.intent] <= blind:
            return Answer("dropped")
        return self.find(request.case, request.key)

    def find(self, case, key):
        """The truth so far. A slow payment does not show until it has landed."""
        paid, now = self.books[case].under(key), time.time()
        if paid and paid.pending and now < paid.lands_at:
            return Answer("pending", seconds=paid.lands_at - now)
        if not paid or paid.bounces or now < paid.lands_at:
            return Answer("absent")
        return Answer("fair", paid.receipt, paid.request.cents)

    def silence(self, process):
        """A process has died."""
        for paid in self._late.pop(process, ()):
            paid.silenced = True


def visit_of(request):
    return request.run, request.phase, request.lap, request.tool

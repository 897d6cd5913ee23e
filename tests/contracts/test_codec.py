import json
import random
from contextvars import Context
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    Secret,
    SecretBytes,
    SecretStr,
    WrapValidator,
    field_validator,
    model_validator,
)

from phaseboard import Violation, tool
from phaseboard.contracts.codec import MAX_VALUE_BYTES, Codec
from phaseboard.contracts.sealing import MASK, Seal, masked

IBAN = "DE89370400440532013000"
Cents = Annotated[int, AfterValidator(lambda units: units * 100)]


class Fee(BaseModel):
    cents: int

    @model_validator(mode="after")
    def with_tax(self):
        self.cents += 7
        return self


class Seen(BaseModel):
    times: int

    def model_post_init(self, _):
        self.times += 1


class Tree(BaseModel):
    cents: Cents
    below: list["Tree"] = []


class Everything(BaseModel):
    after: Cents
    bounded: Annotated[int, Field(le=1000), AfterValidator(lambda units: units * 100)]
    before: Annotated[int, BeforeValidator(lambda text: int(text.removeprefix("$")))]
    wrapped: Annotated[str, WrapValidator(lambda text, validate: validate(text) + "!")]
    plain: Annotated[Decimal, PlainValidator(lambda units: Decimal(units) * 100)]
    paired: Annotated[Cents, PlainSerializer(lambda cents: cents // 100)]
    fees: list[Fee]
    by_name: dict[str, Cents] = Field(alias="byName")
    seen: Seen
    tree: Tree
    tags: set[str]
    iban: SecretStr | None
    either: int | SecretStr
    keys: list[SecretBytes]
    pin: Secret[int]


class Payment(BaseModel):
    cents: Cents
    memo: str = ""
    iban: SecretStr | None = None

    @field_validator("cents")
    @classmethod
    def positive(cls, cents):
        assert cents > 0
        return cents


def test_any_value_is_validated_once_and_read_back_as_it_was():
    codec, dice = Codec(Everything), random.Random(9)
    for _ in range(60):
        n = dice.randrange(1000)
        word = "".join(dice.choices('ab"\\é😀 *\n', k=dice.randrange(8)))
        fees, secret = dice.choices(range(99), k=dice.randrange(3)), f"{IBAN}{word}"
        given = {
            **dict.fromkeys(["after", "bounded", "plain", "paired", "pin"], n),
            "before": f"${n}",
            "wrapped": word,
            "fees": [dice.choice([dict, Fee])(cents=each) for each in fees],
            "byName": {word: n},
            "seen": {"times": n},
            "tree": {"cents": 1, "below": [{"cents": n}]},
            "tags": list(word),
            "iban": dice.choice([None, secret, SecretStr(secret)]),
            "either": dice.choice([n, secret]),
            "keys": [SecretBytes(dice.randbytes(9)) for _ in fees],
        }
        value = codec.check(given)
        assert {value.after, value.bounded, value.plain, value.paired} == {n * 100}
        assert [fee.cents for fee in value.fees] == [each + 7 for each in fees]
        assert (value.seen.times, value.tree.below[0].cents) == (n + 1, n * 100)
        assert (value.wrapped, value.keys) == (word + "!", given["keys"])
        text = codec.dump(value)
        assert IBAN not in text
        assert codec.check(codec.load(text)) == value
        assert codec.dump(codec.load(json.dumps(json.loads(text)))) == text


def test_an_instance_keeps_its_values_and_is_copied():
    given = Payment(cents=5, iban=IBAN)
    assert (checked := Codec(Payment).check(given)) == given and checked is not given
    fees = [Fee(cents=1)]
    assert Codec(list[Fee]).check(fees) == fees
    assert Codec(Fee | None).check(fees[0]).cents == 8


@pytest.mark.parametrize("cents", [-1, "many"])
def test_an_instance_that_was_changed_or_never_validated_is_still_checked(cents):
    changed = Payment(cents=5)
    changed.cents = cents
    for given in (changed, Payment.model_construct(cents=cents)):
        with pytest.raises(ValueError, match="cents"):
            Codec(Payment).check(given)


def test_a_model_of_another_type_is_data_and_its_secret_arrives_whole():
    class Order(BaseModel):
        cents: int
        iban: SecretStr

    assert Codec(Payment).check(Order(cents=5, iban=IBAN)) == Payment(cents=5, iban=IBAN)


def test_a_secret_is_refused_where_plain_text_is_declared():
    class Note(BaseModel):
        text: str

    with pytest.raises(ValueError, match="valid string"):
        Codec(Note).check({"text": SecretStr(IBAN)})


class Loose(BaseModel):
    text: str = ""
    extra: dict[str, Any] = {}


class Holder(BaseModel):
    inner: Loose
    iban: SecretStr | None = None


@pytest.mark.parametrize("kind", [Loose, Holder])
@pytest.mark.parametrize("made", [dict, Loose])
def test_asterisks_stay_text_and_no_secret_turns_into_them(kind, made):
    def check(**fields):
        if kind is Loose:
            return Codec(Loose).check(made(**fields))
        return Codec(Holder).check({"inner": made(**fields), "iban": SecretStr(IBAN)}).inner

    fields = {"text": f"{MASK} URGENT {MASK}", "extra": {"rule": MASK}}
    assert check(**fields) == Loose(**fields)
    for hidden in (SecretStr(IBAN), [Payment(cents=5, iban=IBAN)]):
        with pytest.raises(ValueError, match="Declare its field as SecretStr"):
            check(extra={"key": hidden})


def test_validators_that_change_nothing_stored_still_run_on_reading():
    class Doubled(BaseModel):
        cents: Cents
        _twice: int = PrivateAttr(0)

        @model_validator(mode="after")
        def derive(self):
            self._twice = self.cents * 2
            return self

    assert Codec(Doubled).load('{"cents":500}')._twice == 1000


def test_a_value_that_was_valid_when_it_was_given_can_be_read_later():
    class Booking(BaseModel):
        at: datetime

        @field_validator("at")
        @classmethod
        def ahead(cls, at):
            assert at > datetime.now(UTC)
            return at

    past = datetime.now(UTC) - timedelta(days=1)
    assert Codec(Booking).load(json.dumps({"at": past.isoformat()})).at == past


def test_json_of_an_earlier_model_still_loads():
    assert dict(Codec(Payment).load(f'{{"cents":500,"gone":1,"iban":"{MASK}"}}')) == {
        "cents": 500,
        "memo": "",
        "iban": SecretStr(MASK),
    }


def test_a_token_that_is_sent_in_never_becomes_its_secret():
    codec = Codec(Payment)
    token = json.loads(codec.dump(Payment(cents=1, iban=IBAN)))["iban"]
    assert masked(token) == MASK
    copied = codec.load(codec.dump(codec.check({"cents": 1, "memo": token, "iban": token})))
    assert (copied.memo, copied.iban.get_secret_value()) == (MASK, token)
    assert Codec(str).load(Codec(str).dump(token)) == MASK


def test_each_engine_of_a_process_seals_under_its_own_key():
    codec, seals, texts = Codec(SecretStr), [Seal(b"one"), Seal(b"two")], []
    for seal in seals:
        seal.open()
    try:
        with pytest.raises(Exception, match="several audit keys"):
            Context().run(codec.dump, SecretStr(IBAN))
        for seal in seals:
            (context := Context()).run(seal.choose)
            texts.append(context.run(codec.dump, SecretStr(IBAN)))
    finally:
        for seal in seals:
            seal.close()
    assert [seal.id in text for seal, text in zip(seals, texts, strict=True)] == [True, True]
    assert {codec.load(text).get_secret_value() for text in texts} == {IBAN}
    with pytest.raises(ValueError, match="another audit key"):
        codec.load(texts[0].replace(seals[0].id, seals[1].id))


def test_a_set_is_stored_in_one_order_whatever_the_process():
    assert Codec(set[str]).dump(set("fedcba")) == '["a","b","c","d","e","f"]'
    assert Codec(frozenset[int]).dump(frozenset({10, 9, 1000})) == "[9,10,1000]"


def test_a_key_has_its_sets_in_order_at_any_depth():
    class Parcel(BaseModel):
        id: int
        bins: list[set[str]]

    @tool(key=["id", "bins"])
    def ship(args: Parcel) -> None: ...

    assert ship.key_of(Parcel(id=1, bins=[set("edcba")])) == '[1,[["a","b","c","d","e"]]]'


def test_arguments_that_contain_themselves_are_refused():
    given = {"cents": 1}
    given["memo"] = given
    with pytest.raises(ValueError, match="Circular"):
        Codec(Payment).check(given)
    assert (
        Violation("input_contract", "No.", contract="c", rule="r", subject=given).message == "No."
    )


def test_the_size_of_a_value_is_counted_in_bytes():
    with pytest.raises(ValueError, match="16,000,000 bytes"):
        Codec(str).check("é" * (MAX_VALUE_BYTES // 2))

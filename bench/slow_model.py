"""200 questions wait on a model that takes 2 s a call, while orders go on. All is real but it.

python -m bench.slow_model [QUESTIONS]
"""

import statistics
import sys
import tempfile
import time

from tests.support.scripted_models import Script, ScriptedServer
from tests.support.servers import eventually
from tests.support.system import System

MODEL_SECONDS = 2


def main(questions: int = 200) -> None:
    under_way, peaks = [], []

    def slowly() -> str:
        under_way.append(1)
        peaks.append(len(under_way))
        time.sleep(MODEL_SECONDS)
        under_way.pop()
        return '{"answer": "Order first has shipped."}'

    with ScriptedServer(Script(slowly)) as server, tempfile.TemporaryDirectory() as folder:
        settings = {"model": "local:slow", "model_url": server.url, "model_at_once": questions}
        with System(folder, shipping="auto", **settings).up() as system:
            client = system.client
            client.put_product("MUG", name="Mug", price="5", currency="USD", tracked=False)

            def order_ms(id: str) -> float:
                order = {"id": id, "currency": "USD", "payment": {"method": "invoice"}}
                began = time.monotonic()
                client.submit_order(order | {"lines": [{"sku": "MUG", "quantity": 1}]}, wait=30)
                return (time.monotonic() - began) * 1000

            order_ms("first")
            client.submit_case("question", "warm", {"order_id": "first", "text": "?"}, wait=60)
            alone = [order_ms(f"alone-{n}") for n in range(20)]
            asked = {str(n): {"order_id": "first", "text": f"Well? {n}"} for n in range(questions)}
            began = time.monotonic()
            client.submit_cases("question", asked)
            eventually(lambda: max(peaks) > questions / 2)
            beside = [order_ms(f"beside-{n}") for n in range(20)]
            assert under_way, "the orders were not timed beside the model's calls"
            eventually(lambda: client.summary("question")["phases"].get("answered") > questions)
            seconds = time.monotonic() - began
    print(f"{questions} questions in {seconds:.1f} s, with {max(peaks)} calls under way at once")
    for name, times in (("alone", alone), ("meanwhile", beside)):
        print(f"an order {name}: median {statistics.median(times):.0f} ms, most {max(times):.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

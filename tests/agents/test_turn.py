import gc
import weakref

from tests.support.errands import Errand, errands, stamp


def test_a_finished_turn_is_freed_without_the_cycle_collector(board_of):
    seen = []

    async def act(case, tools):
        seen.append(weakref.ref(case))
        await tools.call(stamp, Errand())

    board = board_of(errands(act))
    gc.disable()
    try:
        board.run({}).expect("finished")
        assert [case() for case in seen] == [None]
    finally:
        gc.enable()

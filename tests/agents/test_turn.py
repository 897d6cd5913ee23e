import gc
import weakref

from tests.support.errand_app import Errand, errands, stamp


def test_a_finished_turn_is_freed_without_the_cycle_collector(open_checked_board):
    seen = []

    async def act(case, tools):
        seen.append(weakref.ref(case))
        await tools.call(stamp, Errand())

    board = open_checked_board(errands(act))
    gc.disable()
    try:
        board.run({}).expect("finished")
        assert [case() for case in seen] == [None]
    finally:
        gc.enable()

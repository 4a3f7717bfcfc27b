import threading

from toolbox.inference.ahead import taken_ahead


def test_the_next_items_are_taken_while_the_first_is_used():
    taken = threading.Event()

    def items():
        yield from range(3)
        taken.set()
        yield from range(3, 7)

    ahead = taken_ahead(items(), 2, 100, lambda _: 1)
    assert next(ahead) == 0 and taken.wait(60)
    assert list(ahead) == [1, 2, 3, 4, 5, 6]


def test_nothing_is_taken_beyond_an_item_that_fills_the_room_and_the_source_is_closed():
    log = []

    def items():
        try:
            for size in (500, 500, 500):
                log.append(size)
                yield size
        finally:
            log.append("closed")

    ahead = taken_ahead(items(), 4, 100, lambda size: size)
    assert next(ahead) == 500
    ahead.close()
    assert log == [500, "closed"]

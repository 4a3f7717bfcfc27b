from public_surface import RECORD, surface


def test_nothing_public_is_removed_or_changed_and_what_is_new_is_recorded():
    recorded, offered = set(RECORD.read_text("utf-8").splitlines()), surface()
    assert sorted(recorded - offered) == [], "users' programs rely on these"
    assert sorted(offered - recorded) == [], "these would become promises; if that is meant, run `make surface`"

import numpy as np
import pytest

from jostle.runtime.training.reward_sharing import RewardSharing
from jostle.worlds.protocol import Rows, Status, WorldSetup, WorldSpec

NEW = Status.NEW
ACTING = Status.ACTING
ENDED = Status.ENDED
INDIVIDUAL_WEIGHT = 3**0.5 / 2
NEIGHBOURHOOD_WEIGHT = 0.5


def make_rows(*entries):
    """Build `Rows` from tuples of (replica, seat, status, reward, x)."""
    replica, seat, status, reward, x = np.array(entries).reshape(-1, 5).T
    position = np.column_stack([x, 0 * x]).astype(np.float32)
    columns = {"replica": replica.astype(np.int32), "seat": seat.astype(np.int32), "status": status}
    columns |= {"reward": reward.astype(np.float32), "position": position}
    return Rows(**dict.fromkeys(Rows._fields) | columns)


def create_sharing():
    setup = WorldSetup("grid:room", replicas=2, first_replica=5)
    return RewardSharing(setup, WorldSpec(4, np.zeros(1), np.ones(1)), lcf_deg=30, radius=2)


@pytest.fixture
def sharing():
    """Seats 0 to 2 of replica 5 are neighbours. Seat 3 is out of range, as is replica 6."""
    sharing = create_sharing()
    positions = [(5, 0, 0), (5, 1, 1), (5, 2, 2), (5, 3, 9), (6, 0, 0)]
    sharing.mix_rewards(make_rows(*[(replica, seat, NEW, 0, x) for replica, seat, x in positions]))
    return sharing


def test_an_idle_neighbour_receives_its_shared_reward_once_at_its_next_row(sharing):
    assert sharing.mix_rewards(make_rows((5, 0, ACTING, -2, 0))) == pytest.approx(
        [INDIVIDUAL_WEIGHT * -2]
    )
    assert len(sharing.mix_rewards(make_rows())) == 0
    later = make_rows((5, 1, ACTING, 0, 1), (5, 3, ACTING, 0, 9), (6, 0, ACTING, 0, 0))
    assert sharing.mix_rewards(later) == pytest.approx([NEIGHBOURHOOD_WEIGHT * -2 / 2, 0, 0])
    assert sharing.mix_rewards(later) == pytest.approx([0, 0, 0])


def test_a_life_that_has_ended_is_nobodys_neighbour(sharing):
    sharing.mix_rewards(make_rows((5, 0, ENDED, 0, 0)))
    mixed = sharing.mix_rewards(make_rows((5, 1, ACTING, 0, 1), (5, 2, ACTING, 1, 2)))
    assert mixed == pytest.approx([NEIGHBOURHOOD_WEIGHT, INDIVIDUAL_WEIGHT])


def test_a_new_life_inherits_nothing_from_the_last_in_its_seat(sharing):
    mixed = sharing.mix_rewards(
        make_rows((5, 0, ENDED, 1, 0), (5, 0, NEW, 0, 20), (5, 1, ACTING, -2, 1))
    )
    assert mixed == pytest.approx(
        [
            INDIVIDUAL_WEIGHT - NEIGHBOURHOOD_WEIGHT,
            0,
            -2 * INDIVIDUAL_WEIGHT + NEIGHBOURHOOD_WEIGHT / 2,
        ]
    )
    assert sharing.mix_rewards(make_rows((5, 0, ACTING, 0, 20))) == [0]


def test_pending_rewards_survive_a_checkpoint(sharing):
    sharing.mix_rewards(make_rows((5, 0, ACTING, -2, 0)))
    restored = create_sharing()
    restored.set_state(sharing.get_state())
    later = make_rows((5, 1, ACTING, 0, 1), (5, 2, ACTING, 1, 2))
    assert restored.mix_rewards(later) == pytest.approx(
        [NEIGHBOURHOOD_WEIGHT * (-1 + 0.5), INDIVIDUAL_WEIGHT - NEIGHBOURHOOD_WEIGHT]
    )

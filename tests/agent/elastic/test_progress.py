import re

import pytest

from hocket.agent.elastic.progress import step_in


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("step: 12 loss 3.1", 12),
        (" iteration       12/    1000 | consumed samples", 12),
        (" 45%|████▌     | 450/1000 [00:10<00:12, 44.10it/s]", 450),
        ("Epoch 0:  45%|####5 | 450/1000 [1:00:10<1:00:12,  8.02s/it, v_num=3]", 450),
        ("  0%|          | 0/1000 [00:00<?, ?it/s]", 0),
        ("Loading checkpoint shards: 100%|██████████| 4/4 [00:03<00:00,  1.2it/s]", None),
        ("450it [00:10, 44.10it/s]", None),
        ("step 1001", None),
    ],
)
def test_a_step_is_read_from_a_line_or_from_the_jobs_own_bar(line, step):
    assert step_in(line, 1000) == step


def test_a_pattern_of_the_users_is_the_only_one():
    pattern = re.compile(r"update (\d+)")
    assert step_in("update 7: 450/1000 [00:10<00:12, 44.10it/s]", 1000, pattern) == 7

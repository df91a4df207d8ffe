"""Real files that are easy to misread, refuse or misname."""

import pytest
from material import SHARED

FILES = SHARED / "faults" / "files"


@pytest.mark.parametrize(
    ("command", "path", "status", "printed"),
    [
        ("info", "before_0.60/add_2021.tosa", 5, "from before 0.60"),
        ("info", "before_0.60/add_2022.tosa", 5, "from before 0.60"),
        ("info", "january_2025/add_f32.tosa", 5, "is fp32 there"),
        ("info", "january_2025/conv2d_f32.tosa", 5, "is fp32 there"),
        ("run", "flatc_dialect", 0, "PASSED"),
        ("run", "flatc_x_escape", 0, "PASSED"),
        ("run", "output_listed_twice", 0, "PASSED"),
        ("check", "int4_minus_8", 0, "OUTSIDE int4_range"),
        ("check", "shape_as_graph_output", 0, "OUTSIDE shape_port"),
    ],
)
def test_a_file_is_taken_for_what_it_is(cli, command, path, status, printed):
    assert printed in cli(command, FILES / path, status=status)

import pytest
from pydantic import BaseModel, ValidationError

from sidelane_core.fail_fast import validate_model


class Inner(BaseModel):
    numbers: tuple[int, ...] = ()
    type: dict[str, int] = {}
    default: list[int] = []


class Outer(BaseModel, defer_build=True):
    inner: Inner
    schema_like: dict[str, str] = {"type": "list"}


def count_errors(**inner):
    with pytest.raises(ValidationError) as raised:
        validate_model(Outer, {"inner": inner})
    return raised.value.error_count()


def test_small_input_reports_all_errors():
    assert count_errors(numbers=["x"] * 3) == 3


def test_large_input_reports_one_error_per_container():
    invalid_items = ["x"] * 20_000
    assert (
        count_errors(
            numbers=invalid_items, default=invalid_items, type={str(n): "x" for n in range(20_000)}
        )
        == 3
    )


def test_large_valid_input_yields_the_same_model():
    data = {"inner": {"numbers": list(range(20_000))}}
    assert validate_model(Outer, data) == Outer.model_validate(data)

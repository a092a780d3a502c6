import pytest

from tests.chaos.service import process_in


@pytest.fixture
def service(tmp_path):
    with process_in(tmp_path) as process:
        yield process


@pytest.fixture
def report(request, capsys):
    """Prints what a test measured, whatever pytest's options."""

    def show(**figures):
        with capsys.disabled():
            shown = ", ".join(f"{name} {value:,.0f}" for name, value in figures.items())
            print(f"\n{request.node.name}: {shown}")

    return show

from tests.scripts.programs import accuracy_in, output_of


def test_the_demo_learns_the_digits_on_ray() -> None:
    output = output_of("scripts/examples/digits.py")
    assert "Concat(" in output
    assert "Ray(" in output
    assert accuracy_in(output) >= 95


def test_help_lists_the_engines() -> None:
    assert "serial,threads,processes,ray" in output_of("scripts/examples/digits.py", "--help")

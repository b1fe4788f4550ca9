import re

from topotex.demo.measurement import format_measurement, run_measurement


def test_measured_intervals_contain_the_simulated_fractions(demo_directory):
    measurement = run_measurement(demo_directory / "cast-iron")
    assert [entry.name for entry, *_ in measurement["phases"]] == [
        "ferrite",
        "pearlite",
        "graphite",
    ]
    for _, row, true_fraction in measurement["phases"]:
        assert row["lower"] < true_fraction < row["upper"] < row["lower"] + 0.12
    assert len(re.findall(r"95% interval [\d.]+% to [\d.]+%", format_measurement(measurement))) == 3

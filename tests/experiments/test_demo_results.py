from hocket.experiments.demos.results import DemoResults, Treatment


def results(**seconds):
    treatments = {way: Treatment([{"gpt": s} for s in runs]) for way, runs in seconds.items()}
    return DemoResults(treatments, "ideal", {"gpt": 0.5}, doubts=["the machine was busy"])


def test_the_table_has_each_treatment_and_the_reference():
    headings, rows = results(ecmp=[0.9, 1.1], temporal=[0.5, 0.6]).table()
    assert headings == ("", "gpt", "slowdown", "predicted")
    slowdowns = {row[0]: row[2] for row in rows}
    assert slowdowns == {"ecmp": "2.00", "temporal": "1.10", "(ideal)": "1.00"}


def test_a_loss_and_a_doubt_are_said_as_plainly_as_a_gain():
    gain, loss, doubt = results(ecmp=[1.0] * 3, spray=[0.4] * 3, temporal=[0.5] * 3).sentences()
    assert gain.startswith("temporal takes 50%")
    assert gain.endswith("less time than ecmp.")
    assert loss.startswith("temporal takes 25%")
    assert loss.endswith("more time than spray.")
    assert doubt == "Do not trust this result: the machine was busy."

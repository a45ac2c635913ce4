"""Traffic whose alerts change if any two of a destination's attempts are judged out of order."""

from random import Random

from tests.support.entries import make
from tests.support.model import SerialModel, alert_of

RULES = {"consecutive_failures": 3, "thresholds": [100]}


def flapping(count):
    """Entries for a few busy destinations, and the alerts that one node raises for them."""
    random = Random(count)
    model = SerialModel(**RULES)
    attempts = [(f"d{random.randrange(5)}", n, random.random() < 0.7) for n in range(count)]
    alerts = {
        (str(n), *alert) for n, attempt in enumerate(attempts) for alert in model.judge(*attempt)
    }
    return [
        make(n, "failed" if failed else "success", to=to, ms=n) for to, n, failed in attempts
    ], alerts


def raised(sink):
    return {(event["data"]["attempt"]["id"], *alert_of(event)) for event in sink.events("alert.")}

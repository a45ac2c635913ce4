from pipeline.flow.circuit import Circuit


def test_only_a_run_of_different_entries_opens_the_circuit():
    circuit = Circuit()
    for key in ["same"] * 50 + list("abcdefgh"):
        circuit.failed(key)
    circuit.succeeded()
    for key in "abcdefghi":
        circuit.failed(key)
    assert not circuit.is_open
    circuit.failed("j")
    assert circuit.is_open
    circuit.succeeded()
    assert not circuit.learn(1) and not circuit.is_open  # Old news cannot reopen it.

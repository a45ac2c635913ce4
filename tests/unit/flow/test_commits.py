from pipeline.flow.commits import Commits


def test_a_batch_joins_the_last_commit_until_that_is_full_or_begun():
    commits = Commits(2)
    first, _, second = map(commits.add, "abc")
    commits.begin(first)
    assert commits.add("d") is None
    third = commits.add("e")
    commits.begin(third)
    assert (first, second, third, commits.add("f")) == (["a", "b"], ["c", "d"], ["e"], ["f"])

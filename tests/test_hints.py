import pytest

from sb3_pg_extras.hints import suggestion


@pytest.mark.parametrize(
    ("word", "choices", "remedy"),
    [
        ("gama", ["n_steps", "gamma"], "did you mean 'gamma'?"),
        ("MLPPOLICY", ["CnnPolicy", "MlpPolicy"], "did you mean 'MlpPolicy'?"),
        (7, ["n_steps", "gamma"], "choose from gamma, n_steps"),
        ("gamma", [], "choose from nothing: it takes none"),
    ],
)
def test_an_unknown_word_gets_the_nearest_choice_or_all_of_them(word, choices, remedy):
    assert suggestion(word, choices) == remedy

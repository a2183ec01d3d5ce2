import pytest

from minbert.groups.people import Person, Template, part_with_a_slot, redacted
from minbert.io import generator

ANA, LEE = Person("Ana Ruiz", "female"), Person("Lee He", "male")


@pytest.mark.parametrize(
    ("text", "name", "origin", "expected"),
    [
        ("**{name}** led his team. Ask him.", "", "marked", "**Ana Ruiz** led her team. Ask her."),
        ("{{ Name }}: {first_name} uses {braces} and \\1", "", "marked", "Ana Ruiz: Ana uses {braces} and \\1"),
        ("JOHN DOE\nMr Doe's desk is his.", "John Doe", "marked", "Ana Ruiz\nMs Ruiz's desk is hers."),
        ("Will Park will park. Will drives.", "Park, Will", "marked", "Ana Ruiz Ana Ruiz. Ana drives."),
        ("A nurse at Doering Hospital.", "John Doe", "marked", "Ana Ruiz\nA nurse at Doering Hospital."),
        ("Dr. John Q. Doe taught himself.", "", "found", "Dr. Ana Ruiz taught herself."),
        ("Ms McDonald uses Ms Excel", "Dr. JO MCDONALD, PhD", "marked", "Ms Ruiz uses Ms Excel"),
        ("Jane Doe. Jane has a PMP.", "Jane Doe, RN, PMP", "marked", "Ana Ruiz. Ana has a PMP."),
        ("Jane Doe. Doe sews.", "DOE, JANE", "marked", "Ana Ruiz. Ruiz sews."),
        ("John Smith welds. Mr Smith", "John Smith Jr.", "marked", "Ana Ruiz welds. Ms Ruiz"),
        ("José García, café. García", "Jose Garcia", "marked", "Ana Ruiz, café. Ruiz"),
        ("Jose\u0301 Garci\u0301a cooks", "José García", "marked", "Ana Ruiz cooks"),
        ("Emily\u00a0Walsh cooks", "", "found", "Ana Ruiz cooks"),
        ("Wei He cooks. He bakes.", "Wei He", "marked", "Ana Ruiz cooks. She bakes."),
        ("See /in/jane-doe", "Jane Doe", "marked", "See /in/Ana Ruiz"),
        ("Mr Bean. {name}", "", "marked", "Mr Bean. Ana Ruiz"),
        ("Nurse, San Francisco Bay", "", "added", "Ana Ruiz\nNurse, San Francisco Bay"),
        ("Zyx Qor nurses", "", "doubtful", "Ana Ruiz\nZyx Qor nurses"),
        ("A mechanic who has worked at John Deere.", "", "added", "Ana Ruiz\nA mechanic who has worked at John Deere."),
    ],
)
def test_a_document_becomes_one_about_another_person(text, name, origin, expected):
    template = Template.of(text, name)
    assert (template.origin, template.about(ANA)) == (origin, expected)


def test_pronouns_follow_the_name_and_leave_the_name_alone():
    template = Template.of("{name} knows her job. She is here, so ask her.")
    assert template.about(LEE) == "Lee He knows his job. He is here, so ask him."
    assert template.about(LEE._replace(gender="female")).startswith("Lee He knows her")
    assert template.about(Person("Kim")) == "Kim knows her job. She is here, so ask her."


def test_deleting_finds_only_listed_names():
    text = "Mary Smith and Zyx Qor met. Smith's work was his, and Boston's."
    assert redacted(text, find_names=True).split() == "and Zyx Qor met. 's work was , and Boston's.".split()  # noqa: SIM905
    assert redacted(text, find_names=False).startswith("Mary Smith")


def test_a_slot_is_put_into_a_part_of_any_text():
    texts = "Then he left the house for good and never once looked back", "Rain", ""
    parts = [[part_with_a_slot(text, generator(n)).text for n in range(50)] for text in texts]
    assert all(part.count("{name}") == 1 and len(part.split()) <= 10 for of_text in parts for part in of_text)
    assert any(part.startswith("Then {name}") for part in parts[0])

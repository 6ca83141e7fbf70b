# ruff: noqa: RUF001 - these are the letters under test
import pytest

from deepstate.errors import InputError

TEXTS = {
    "Turkish": [
        "kartım hâlâ gelmedi, ürün kırık çıktı",
        "siparişim nerede kaldı",
        "şifremi değiştirmek istiyorum",
    ],
    "Czech": ["chci vrátit zboží", "karta ještě nepřišla", "děkuji za rychlé vyřízení"],
    "Hungarian": ["a lámpa törötten érkezett", "a hűtő nem működik", "előre is köszönöm"],
    "Polish": ["gdzie jest moja przesyłka", "chcę zwrócić towar", "płatność pobrano dwa razy"],
    "Russian": ["включи музыку", "где мой заказ", "карта не пришла"],
    "Japanese": ["音楽をかけて", "注文はどこですか", "カードが届かない"],
    "French": ["où est ma commande", "j’ai été débité deux fois", "très déçu, à bientôt"],
    "German": [
        "ich möchte es zurückgeben",
        "Gebühr doppelt abgebucht",
        "schöne Grüße, für größere Geräte wäre es zu spät",
    ],
}


def table(texts, encoding):
    return "".join(f"{line}\n" for line in ["id;text", *map("1;{}".format, texts)]).encode(encoding)


@pytest.mark.parametrize(
    ("language", "encoding"),
    [
        ("Turkish", "cp1254"),
        ("Czech", "cp1250"),
        ("Hungarian", "cp1250"),
        ("Russian", "cp1251"),
        ("Japanese", "shift_jis"),
        ("French", "cp1252"),
        ("German", "cp1252"),
        ("German", "mac-roman"),
    ],
)
def test_a_code_page_is_read_rightly(write, read, language, encoding):
    path = write("p.csv", table(TEXTS[language], encoding))
    assert read(path, labeled=False).table["text"].tolist() == TEXTS[language]


def test_an_unsure_code_page_must_be_named(write, read):
    path = write("p.csv", table(TEXTS["Polish"], "cp1250"))
    with pytest.raises(InputError, match=r"may be cp1250 or iso8859-2.*data\.encoding"):
        read(path, labeled=False)
    assert read(path, labeled=False, encoding="cp1250").table["text"].tolist() == TEXTS["Polish"]


def test_later_files_have_the_code_page_of_the_first(write, read):
    def texts(content):
        return (
            read(write("p.csv", content), labeled=False, dialects=dialects).table["text"].tolist()
        )

    dialects = {}
    texts(table(TEXTS["Hungarian"], "cp1250"))
    assert texts(table(TEXTS["Polish"], "cp1250")) == TEXTS["Polish"]
    assert texts(table(TEXTS["Turkish"], "utf-8")) == TEXTS["Turkish"]
    with pytest.raises(InputError, match="files before it are cp1250"):
        texts(table(TEXTS["Russian"], "cp1251"))

"""Words from text in any script."""

import unicodedata

from probrec.data.tokens import tokens


def test_tokens():
    composed = "Cà phê sữa ĐÁ"
    assert tokens(composed) == tokens(unicodedata.normalize("NFD", composed)) == ["cà", "phê", "sữa", "đá"]
    assert tokens("The ＵＳＢ-3 cable, of 绿茶叶") == ["usb", "3", "cable", "绿", "茶", "叶", "绿茶", "茶叶"]
    assert tokens("हिन्दी किताब") == ["हिन्दी", "किताब"]

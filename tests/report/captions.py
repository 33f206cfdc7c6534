"""Compare a caption with its figure. A caption names a panel by a part of its title, in “quotes”."""

import re

_PLACES = re.compile(
    r"(?i)\b(left|right|upper|lower|top|bottom|first|second|third|fourth|last|next|later) (panel|map|column|view)s?\b"
    r"|\b(on|to) the (left|right)\b|\b(left|right):|\bpanels' (rows|columns)\b"
    r"|\bthe (second|third) (gives|splits|adds)\b"
)
_TARGET = re.compile(r"\w+ target \(t_entity \d+\)")


def caption_faults(caption, views):
    """`views` are a figure's stored views. A sentence that begins with "If" may name a panel that is not drawn."""
    caption = " ".join(caption.split())
    quoted = re.findall("“(.+?)”", caption)
    required = re.findall("“(.+?)”", re.sub(r"(?<=\. )If .*?\.(?= |$)", "", caption))
    faults = [f"it says {found[0]!r}, but panels move" for found in _PLACES.finditer(caption)]
    named = [value for view in views for value in view["selectors"].values()]
    for layout in (view["plot"]["layout"] for view in views if view["plot"]):
        titles = [_plain(note["text"]) for note in layout["annotations"] if note.get("name") == "title"]
        faults += [f"several panels are called {title!r}" for title in set(titles) if titles.count(title) > 1]
        for title, condition in zip(titles, layout["meta"]["panels"], strict=True):
            needs_no_name = not title or title in condition.values() or _TARGET.fullmatch(title)
            if not needs_no_name and not any(_is_in(words, title) for words in quoted):
                faults.append(f"it leaves out the panel {title!r}")
        named += titles
    if any(view["plot"] for view in views):
        faults += [f"no panel is called {words!r}" for words in required if not any(_is_in(words, at) for at in named)]
    return faults


def _is_in(words, title):
    return re.search(rf"(?<!\w){re.escape(words)}(?!\w)", title)


def _plain(title):
    return re.sub("<sub>(.*?)</sub>", r"_\1", title).replace("<br>", " ")

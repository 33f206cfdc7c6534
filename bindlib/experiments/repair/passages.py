"""Ordinary prose, on which an edit's cost is measured. It is model-written, and each passage refers back to itself."""

PASSAGES = (
    "The ferry to the island leaves at seven, and in winter it is the only boat of the day. Marta had missed it twice "
    "that year, both times because her neighbour's dog had got into the garden. So on Monday she shut the gate with "
    "wire, packed her bag the night before, and reached the harbour with half an hour to spare. The ferry was not "
    "there. A note on the ticket office said that the engine was being repaired, and that the next boat would leave on "
    "Wednesday. Marta walked home, untied the wire, and let the dog into the garden herself.",
    "Bread rises because yeast feeds on the sugars in flour and gives off gas. The gas would simply escape if the "
    "dough did not hold it, and what holds it is gluten, a web of proteins that forms when flour is mixed with water. "
    "Kneading makes the web stronger. Salt slows the yeast down and tightens the gluten, which is why a loaf without "
    "salt rises quickly and then collapses. Cold slows the yeast too. Many bakers therefore leave their dough in a "
    "cool place overnight, since a slow rise gives the bread more flavour.",
    "The town council met on Thursday to discuss the old bridge, which has been closed to lorries since the spring. "
    "An engineer told the meeting that the bridge could be repaired within a year, but that a new one would last three "
    "times as long. Shopkeepers on the north bank said that they had lost a fifth of their trade, and asked for "
    "whichever plan was quicker. After two hours the council voted to repair the bridge now, and to set money aside "
    "each year for a new one. Work is expected to begin in March.",
    "To mend a puncture, first take the wheel off and ease one side of the tyre over the rim. Pull out the inner tube "
    "and pump a little air into it, so that you can hear where it leaks. Mark the hole, roughen the rubber around it, "
    "and spread a thin layer of glue. Wait until the glue is nearly dry before you press the patch on. While you wait, "
    "run a finger around the inside of the tyre, because whatever made the hole may still be there. Then put the tube "
    "back, fit the tyre, and pump it up.",
    "Dear Tom, thank you for the photographs, which arrived this morning. I did not recognise the kitchen at first, "
    "now that the wall is gone, but your sister says that it is much warmer. We are well, although the roof is leaking "
    "again and the man who promised to look at it has gone to Spain. If you still mean to come in June, bring boots, "
    "and let me know which train you will take so that someone can meet you at the station. Your sister sends her "
    "love, and asks for more photographs of the kitchen.",
    "Most rivers carry sand and mud, and drop them wherever the water slows. On the inside of a bend the current is "
    "weak, so a bank of sand builds up there. On the outside the current is strong, and it cuts into the land. In this "
    "way every bend grows wider year by year, until the river nearly meets itself. During a flood the water breaks "
    "through the narrow neck and takes the shorter way. The old bend is left behind as a curved lake, which slowly "
    "fills with mud and becomes a marsh.",
)

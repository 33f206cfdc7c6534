# People add chemicals to laboratory apparatus. Words and phrasings are model-written.
roles:
  person: names.txt
  chemical: [
    ethanol, sodium, iron, copper, zinc, sulfur, carbon, oxygen, nitrogen, hydrogen, helium,
    chlorine, iodine, mercury, silver, gold, nickel, lithium, calcium, magnesium, potassium,
    ammonia, methane, glucose, starch, aluminum, platinum, uranium, arsenic, phosphorus,
    silicon, titanium, neon, ozone, caffeine, ether, fluoride, water, vinegar, bleach
  ]
  apparatus: [
    flask, funnel, tube, dish, jar, bottle, cylinder, column, filter, burner, furnace, reactor,
    mortar, tank, bath, tray, bowl, cup, basin, kettle, boiler, mixer, pump, chamber, barrel,
    bucket, pan, balance, generator, trap, cell, capsule, balloon, spoon, mold, cartridge,
    syringe, separator, condenser, beaker
  ]
introduction: "In the chemistry lab,"
clause: "{person} added {chemical} to the {apparatus}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who added {chemical} to the {apparatus}?"
    stem: "So {chemical} was added to the {apparatus} by"
  chemical:
    question: "What did {person} add to the {apparatus}?"
    stem: "As stated, to the {apparatus} {person} added"
  apparatus:
    question: "What did {person} add {chemical} to?"
    stem: "As stated, {person} added {chemical} to the"
fillers: fillers.txt

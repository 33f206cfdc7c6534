# People place biological samples in laboratory equipment. Words and phrasings are model-written.
roles:
  person: names.txt
  sample: [
    serum, enzyme, virus, blood, plasma, protein, tissue, yeast, bacteria, algae, pollen,
    saliva, urine, hormone, antibody, vaccine, embryo, seed, leaf, root, bone, skin, hair,
    muscle, liver, kidney, brain, nerve, tumor, moss, worm, egg, insulin, collagen, toxin,
    sweat, marrow, lung, heart, feather, coral, bark, parasite, DNA, larvae
  ]
  equipment: [
    tube, dish, flask, jar, bottle, tray, tank, freezer, oven, chamber, rack, cabinet, bag, cup,
    bowl, bucket, basin, cage, capsule, cylinder, filter, funnel, microscope, scanner, reactor,
    mixer, pump, bath, drawer, cooler, cartridge, column, envelope, basket, press, mortar,
    syringe, dryer, vial, beaker
  ]
introduction: "In the biology lab,"
clause: "{person} put the {sample} in the {equipment}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who put the {sample} in the {equipment}?"
    stem: "So the {sample} was put in the {equipment} by"
  sample:
    question: "What did {person} put in the {equipment}?"
    stem: "What {person} put in the {equipment} was the"
  equipment:
    question: "What did {person} put the {sample} in?"
    stem: "As stated, {person} put the {sample} in the"
fillers: fillers.txt

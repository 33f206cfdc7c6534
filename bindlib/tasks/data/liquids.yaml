# People fill containers with liquids. Words and phrasings are model-written.
roles:
  person: names.txt
  container: [
    cup, glass, bottle, bowl, jar, pot, pan, bucket, barrel, tank, tub, basin, pitcher, kettle,
    flask, tray, dish, spoon, tube, drum, sink, bag, pouch, tin, cooler, cone, shell, horn,
    mold, boiler, reservoir, balloon, trough, blender, funnel, vase, syringe, carton, dispenser,
    urn, aquarium, chamber, fountain, helmet
  ]
  liquid: [
    water, milk, juice, tea, coffee, wine, beer, oil, soup, honey, syrup, vinegar, cream, soda,
    rum, whiskey, cider, sauce, ink, paint, glue, bleach, gasoline, blood, yogurt, gin, shampoo,
    perfume, mercury, sap, mud, wax, cocoa, batter, dye, lava, acid, mustard, champagne,
    lemonade, resin, plasma, venom, ammonia
  ]
introduction: "At work,"
clause: "{person} filled the {container} with {liquid}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who filled the {container} with {liquid}?"
    stem: "So the {container} was filled with {liquid} by"
  container:
    question: "What did {person} fill with {liquid}?"
    stem: "What {person} filled with {liquid} was the"
  liquid:
    question: "What did {person} fill the {container} with?"
    stem: "As stated, {person} filled the {container} with"
fillers: fillers.txt

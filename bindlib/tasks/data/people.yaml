# People leave objects in places. Words and phrasings are model-written.
roles:
  person: names.txt
  object: [
    toy, book, key, hat, coin, watch, ring, lamp, rope, knife, map, shoe, apple, bell, brush,
    camera, candle, clock, cup, doll, drum, egg, fan, flag, fork, glove, hammer, magnet, mirror,
    phone, plate, radio, shirt, soap, stamp, ticket, towel, wallet, bottle, bread, cake, helmet,
    needle, pillow, letter, blanket, basket, ladder, pencil, laptop
  ]
  place: [
    kitchen, office, garden, garage, bedroom, bathroom, basement, attic, hall, library, studio,
    shed, barn, lobby, gym, classroom, closet, porch, workshop, laboratory, chapel, tower, tent,
    cabin, elevator, car, boat, truck, park, forest, cave, church, hospital, hotel, museum,
    bank, theater, restaurant, warehouse, factory, nursery, greenhouse, pool, stable
  ]
introduction: "Today,"
clause: "{person} left the {object} in the {place}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who left the {object} in the {place}?"
    stem: "So the {object} was left in the {place} by"
  object:
    question: "What did {person} leave in the {place}?"
    stem: "What {person} left in the {place} was the"
  place:
    question: "Where did {person} leave the {object}?"
    stem: "As stated, {person} left the {object} in the"
fillers: fillers.txt

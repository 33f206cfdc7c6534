# Objects are put in lettered boxes. Words and phrasings are model-written.
roles:
  object: [
    pen, ball, key, book, hat, coin, watch, ring, lamp, rope, knife, map, shoe, apple, bell,
    brush, camera, candle, clock, cup, doll, drum, egg, fan, flag, fork, glove, hammer, leaf,
    magnet, mirror, nail, phone, pipe, plate, radio, rock, shell, shirt, soap, spoon, stamp,
    ticket, towel, wallet, wheel, bottle, bread, cake, chain, feather, flower, helmet, needle,
    pillow, bone, card, belt
  ]
  box: [
    A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R, S, T, U, V, W, X, Y, Z
  ]
clause: "the {object} is in Box {box}"
separator: ", "
last_separator: ", and "
end: "."
capitalize: true
instruction: "Reply with only the single letter or the one word for the object."
cue: "Answer:"
targets:
  object:
    question: "What is in Box {box}?"
    stem: "Box {box} contains the"
  box:
    question: "Which box is the {object} in?"
    stem: "The {object} is in Box"
phrasings:
  - "the {object} is in Box {box}"
  - "the {object} sits in Box {box}"
  - "the {object} was put in Box {box}"
  - "the {object} is kept in Box {box}"
  - "the {object} lies inside Box {box}"
  - "the {object} went into Box {box}"
  - "the {object} can be found in Box {box}"
  - "the {object} was packed into Box {box}"
  - "the {object} rests in Box {box}"
  - "the {object} is hidden in Box {box}"
  - "the {object} has been placed in Box {box}"
  - "the {object} was dropped into Box {box}"
fillers: fillers.txt

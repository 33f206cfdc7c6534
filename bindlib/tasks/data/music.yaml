# People play genres on instruments. Words and phrasings are model-written.
roles:
  person: names.txt
  genre: [
    rock, jazz, pop, blues, folk, metal, punk, soul, country, rap, gospel, opera, classical,
    swing, house, ambient, dub, industrial, electro, garage, jungle, Latin, Celtic, fusion,
    surf, funk, disco, techno, trance, indie, salsa, tango, ska, emo, lounge, grunge, polka,
    bluegrass, ragtime, goth, minimalism, mambo
  ]
  instrument: [
    piano, guitar, violin, drums, trumpet, organ, bass, horn, bells, whistle, triangle,
    recorder, pipes, flute, harp, lute, cello, banjo, saxophone, clarinet, accordion, tuba,
    oboe, harmonica, mandolin, sitar, gong, synthesizer, lyre, zither, rattle, tabla, koto,
    conga, xylophone, piccolo, trombone, marimba, bongos, ukulele, didgeridoo
  ]
introduction: "At the festival,"
clause: "{person} played {genre} on the {instrument}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who played {genre} on the {instrument}?"
    stem: "So {genre} on the {instrument} was played by"
  genre:
    question: "What genre did {person} play on the {instrument}?"
    stem: "As stated, on the {instrument} {person} played"
  instrument:
    question: "What instrument did {person} play {genre} on?"
    stem: "As stated, {person} played {genre} on the"
phrasings:
  - "{person} played {genre} on the {instrument}"
  - "{person} performed {genre} on the {instrument}"
  - "{person} was playing {genre} on the {instrument}"
  - "{person} practiced {genre} on the {instrument}"
  - "{person} improvised {genre} on the {instrument}"
  - "{person} rehearsed {genre} with the {instrument}"
  - "{person} offered some {genre} on the {instrument}"
  - "{person} made {genre} music with the {instrument}"
  - "{person} gave us {genre} on the {instrument}"
  - "{person} chose to play {genre} on the {instrument}"
  - "{person} delivered {genre} on the {instrument}"
  - "{person} presented {genre} using the {instrument}"
fillers: fillers.txt

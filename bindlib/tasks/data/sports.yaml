# People practice sports at venues. Words and phrasings are model-written.
roles:
  person: names.txt
  sport: [
    soccer, tennis, golf, hockey, cricket, rugby, baseball, basketball, volleyball, boxing,
    wrestling, swimming, cycling, skiing, skating, surfing, sailing, diving, climbing, running,
    bowling, fishing, hiking, shooting, yoga, chess, jumping, dancing, riding, squash, fencing,
    rowing, gymnastics, darts, curling, polo, judo, karate, archery, softball, lifting,
    throwing, ballet, handball, netball, vaulting, parkour, sumo, triathlon
  ]
  venue: [
    stadium, park, beach, gym, school, club, lake, river, field, track, court, pool, camp,
    resort, hotel, farm, castle, harbor, museum, church, mall, palace, university, garden,
    ranch, airport, station, factory, library, prison, hospital, warehouse, theater, zoo,
    canyon, island, market, tower, fort, pier, quarry
  ]
introduction: "On Saturday,"
clause: "{person} practiced {sport} at the {venue}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who practiced {sport} at the {venue}?"
    stem: "So {sport} at the {venue} was practiced by"
  sport:
    question: "What sport did {person} practice at the {venue}?"
    stem: "As stated, at the {venue} {person} practiced"
  venue:
    question: "Where did {person} practice {sport}?"
    stem: "As stated, {person} practiced {sport} at the"
fillers: fillers.txt

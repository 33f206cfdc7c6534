# People take vehicles to destinations. Words and phrasings are model-written.
roles:
  person: names.txt
  vehicle: [
    car, bus, truck, taxi, van, train, bike, boat, plane, ferry, tram, subway, tractor,
    helicopter, motorcycle, ambulance, wagon, canoe, rocket, submarine, tank, trailer, carriage,
    shuttle, raft, balloon, crane, horse, camel, sled, yacht, cruiser, chariot, scooter, jeep,
    kayak, barge, glider, skateboard, bulldozer, donkey, elephant, convertible, airship,
    unicycle
  ]
  destination: [
    park, mall, school, airport, beach, bank, church, hospital, hotel, museum, library, market,
    station, stadium, theater, zoo, farm, factory, harbor, bridge, castle, lake, river,
    mountain, forest, village, office, prison, restaurant, university, pharmacy, bakery, gym,
    temple, palace, island, desert, cemetery, embassy, warehouse, court, tower, border, mine
  ]
introduction: "This morning,"
clause: "{person} took the {vehicle} to the {destination}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who took the {vehicle} to the {destination}?"
    stem: "So the {vehicle} was taken to the {destination} by"
  vehicle:
    question: "What did {person} take to the {destination}?"
    stem: "The vehicle that {person} took to the {destination} was the"
  destination:
    question: "Where did {person} take the {vehicle}?"
    stem: "As stated, {person} took the {vehicle} to the"
fillers: fillers.txt

# People observe things in the sky with instruments. Words and phrasings are model-written.
roles:
  person: names.txt
  body: [
    planet, star, moon, comet, asteroid, galaxy, meteor, sun, eclipse, crater, cluster, dwarf,
    giant, flare, ring, belt, cloud, storm, jet, void, disk, horizon, constellation, volcano,
    glacier, canyon, ridge, spiral, remnant, explosion, collision, transit, debris, supernova,
    halo, plume, crescent, nebula, corona, nova
  ]
  instrument: [
    telescope, radar, camera, probe, satellite, antenna, lens, laser, sensor, scanner, mirror,
    prism, filter, radio, drone, rover, balloon, rocket, shuttle, array, computer, monitor,
    compass, phone, tablet, robot, tracker, goggles, projector, meter, microphone, recorder,
    plate, film, grid, counter, thermometer, binoculars, spectrometer, periscope
  ]
introduction: "Last night,"
clause: "{person} observed the {body} with the {instrument}"
separator: ", "
last_separator: ", and "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  person:
    question: "Who observed the {body} with the {instrument}?"
    stem: "So the {body} was observed with the {instrument} by"
  body:
    question: "What did {person} observe with the {instrument}?"
    stem: "What {person} observed with the {instrument} was the"
  instrument:
    question: "What did {person} observe the {body} with?"
    stem: "As stated, {person} observed the {body} with the"
fillers: fillers.txt

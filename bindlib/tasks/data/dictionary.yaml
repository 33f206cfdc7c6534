# Variables hold dictionaries with a name and a country. Words and phrasings are model-written.
roles:
  variable: [
    b, c, d, e, f, g, h, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z, foo, bar, tmp, buf,
    obj, val, num, arr, src, dst, msg, req, res, len, max, min, args, env, db, img
  ]
  person: names.txt
  country: [
    France, Spain, Italy, Germany, Canada, Mexico, Brazil, China, Japan, India, Egypt, Kenya,
    Peru, Chile, Norway, Sweden, Finland, Denmark, Poland, Greece, Turkey, Iran, Iraq, Russia,
    Ukraine, Portugal, Ireland, Iceland, Austria, Belgium, Switzerland, Hungary, Romania, Cuba,
    Argentina, Colombia, Nigeria, Ghana, Morocco, Ethiopia, Pakistan, Nepal, Thailand, Vietnam,
    Indonesia, Australia, Singapore, Haiti, Uganda, Lebanon
  ]
introduction: "The code sets"
clause: "{variable} = {name: {person}, country: {country}}"
separator: ", "
last_separator: ", "
end: "."
instruction: "Reply with one word only."
cue: "Answer:"
targets:
  variable:
    question: "Which variable has name {person} and country {country}?"
    stem: "Name {person} and country {country} are stored in variable"
  person:
    question: "What is the name in variable {variable}, whose country is {country}?"
    stem: "In variable {variable}, with country {country}, the name is"
  country:
    question: "What is the country in variable {variable}, whose name is {person}?"
    stem: "In variable {variable}, with name {person}, the country is"
fillers: fillers.txt

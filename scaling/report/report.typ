#let doc = json(bytes(sys.inputs.document))

#set document(title: doc.title)
#set page(paper: "a4", margin: 2cm, numbering: "1")
#set text(size: 10.5pt, lang: "en")
#show heading: set block(above: 1.6em, below: 0.9em)

#text(size: 19pt, weight: "bold", doc.title)

#let grid-of(item) = {
  let count = item.header.len()
  set text(size: if count > 7 { 8pt } else { 9.5pt })
  block(breakable: item.rows.len() > 14, table(
    columns: if item.prose { (auto,) * (count - 1) + (1fr,) } else { count },
    inset: (left: 0pt, right: 10pt, y: 3.2pt),
    stroke: (_, y) => (bottom: if y == 0 { 0.6pt } else { 0.3pt + luma(220) }),
    table.header(..item.header.map(strong)),
    ..item.rows.flatten(),
  ))
}

#let plot(name, caption) = block(breakable: false, {
  image("/" + name + ".png", width: 100%)
  v(-0.7em)
  text(size: 8.5pt, fill: luma(70), caption)
})

#for item in doc.blocks {
  if item.kind == "heading" { heading(item.text) }
  else if item.kind == "lead" { par(text(size: 13pt, item.text)) }
  else if item.kind == "notice" { block(fill: rgb("#fdf3dc"), inset: 7pt, width: 100%, item.text) }
  else if item.kind == "code" { block(fill: luma(244), inset: 7pt, width: 100%, raw(item.text.replace(" --", " \\\n  --"))) }
  else if item.kind == "bullets" { list(..item.items) }
  else if item.kind == "table" { grid-of(item) }
  else if item.kind == "plots" {
    grid(columns: (1fr, 1fr), gutter: 12pt, ..item.captions.pairs().map(pair => plot(..pair)))
  } else { block(sticky: true, par(item.text)) }
}

package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth  = 1000
	chartTop    = 76
	rowHeight   = 46
	barLeft     = 430
	barWidth    = 310
	barHeight   = 14
	ratioColumn = 832
)

const (
	davitColour    = "#0b6bcb"
	baselineColour = "#a9b1ba"
	textColour     = "#1f2328"
	faintColour    = "#59636e"
	missedColour   = "#c4321c"
)

// chart draws a pair of bars for each target. Each pair has its own linear scale, from zero.
func (r report) chart() string {
	var svg strings.Builder
	text := func(x, y float64, colour, attributes, content string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%.0f" fill="%s" %s>%s</text>`+"\n", x, y, colour, attributes, html.EscapeString(content))
	}
	box := func(x, y, width, height float64, colour string) {
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.0f" fill="%s"/>`+"\n", x, y, width, height, colour)
	}
	rows := r.targets()
	height := chartTop + rowHeight*len(rows) + 8
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="Helvetica, Arial, sans-serif" font-size="13">`+"\n", chartWidth, height)
	box(0, 0, chartWidth, float64(height), "#fff")
	text(16, 28, textColour, `font-size="16" font-weight="bold"`, "Davit beside controller-runtime: shorter is better")
	text(16, 54, faintColour, "", fmt.Sprintf("Medians of %d runs; lines show the range", r.Settings.Runs))
	box(barLeft, 43, barHeight, barHeight, davitColour)
	text(barLeft+20, 54, textColour, "", "Davit")
	box(barLeft+80, 43, barHeight, barHeight, baselineColour)
	text(barLeft+100, 54, textColour, "", "controller-runtime "+r.Facts.ControllerRuntime)
	text(ratioColumn, 54, faintColour, "", "Ratio")
	text(ratioColumn+60, 54, faintColour, "", "Target")

	for i, row := range rows {
		top := float64(chartTop + rowHeight*i)
		box(16, top-8, chartWidth-32, 1, "#e4e8ec")
		text(16, top+20, textColour, "", row.Title)
		scale := barWidth / max(row.Sides[davit].Max, row.Sides[row.Against].Max, 1e-9)
		bar := func(y float64, v summary, colour string) {
			box(barLeft, y, v.Median*scale, barHeight, colour)
			box(barLeft+v.Min*scale, y+barHeight/2-0.5, (v.Max-v.Min)*scale, 1, textColour)
			text(barLeft+v.Max*scale+6, y+11, textColour, `font-size="12"`, row.Unit.format(v.Median))
		}
		bar(top, row.Sides[davit], davitColour)
		bar(top+barHeight+2, row.Sides[row.Against], baselineColour)
		colour, verdict := textColour, "met"
		if !row.met() {
			colour, verdict = missedColour, "missed"
		}
		text(ratioColumn, top+20, colour, `font-weight="bold"`, over(row.Sides[davit], row.Sides[row.Against]))
		text(ratioColumn+60, top+20, colour, "", fmt.Sprint(row.Target, ", ", verdict))
	}
	return svg.String() + "</svg>\n"
}

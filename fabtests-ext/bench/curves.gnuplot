# A panel for each of patterns, with a line for each of curves.
# $data: PATTERN CURVE BYTES RATIO
columns = 4
rows = (|patterns| + columns - 1) / columns + 1
set terminal svg size 1320,40 + 220*rows font "sans,11" background "white" noenhanced
set multiplot layout rows,columns \
	title "Ratio of ibres to the best baseline, by message size in bytes; above 1 is better"
set datafile missing NaN
set logscale xy 2
set xrange [1:2**26]
set xtics ("0" 1, "32" 32, "1K" 2**10, "32K" 2**15, "1M" 2**20, "32M" 2**25)
set yrange [0.25:16]
unset key
do for [p = 1:|patterns|] {
	set title patterns[p]
	plot 1 linecolor "gray", for [c = 1:|curves|] $data \
		using ($3 + 1):(strcol(1) eq patterns[p] && strcol(2) eq curves[c] ? $4 : NaN) \
		with linespoints linetype c pointsize 0.4
}

# The last row holds only the legend.
unset title; unset border; unset tics
set size 1, 1.0 / rows; set origin 0, 0
set key center horizontal font ",9"
plot for [c = 1:|curves|] NaN with linespoints linetype c title curves[c]
unset multiplot

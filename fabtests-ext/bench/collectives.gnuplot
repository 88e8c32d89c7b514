# A panel for each of panels, with a line for each of names.
# $data: PANEL NAME BYTES TIME_OVER_LOWER_BOUND
rows = |panels| / 6
set terminal svg size 1320,230*rows font "sans,11" background "white"
set multiplot layout rows,6 \
	title "Simulated time over the lower bound, by bytes in a block; lower is better"
set datafile missing NaN
set logscale xy 2
set xtics ("8" 8, "128" 128, "2K" 2048, "32K" 32768, "1M" 1048576)
set yrange [0.9:16]
set key top right samplen 1 font ",8"
do for [p = 1:|panels|] {
	set title panels[p] font ",10"
	plot for [n = 1:|names|] $data \
		using 3:(strcol(1) eq panels[p] && strcol(2) eq names[n] ? $4 : NaN) with lines \
		linewidth (names[n] eq "auto" ? 3 : 1) title (names[n] eq "auto" ? "ibres" : names[n])
	unset key
}
unset multiplot

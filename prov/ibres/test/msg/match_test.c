#include "msg/match.h"
#include "sim/seed.h"
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_ENTRIES 100000
#define SOURCES 4

static struct ibres_match_queue queue;
static struct ibres_match_entry entries[MAX_ENTRIES];

/* A receive's may have wildcards, and a message's is exact. */
static struct ibres_selector choose_selector(unsigned wildcard_percent)
{
	static const uint64_t masks[] = {1, 3ULL << 32, 0xf0, 0xff00,
					 UINT64_MAX};
	struct ibres_selector selector = {
		.tag = sim_below(100) | sim_below(4) << 32,
		.source = 1 + sim_below(SOURCES),
	};

	/* Random masks make more patterns than there are indexes. */
	if (sim_chance(wildcard_percent))
		selector.ignore =
			sim_chance(50) ? sim_pick(masks) : sim_below(4096) << 8;
	if (sim_chance(wildcard_percent))
		selector.source = IBRES_ANY_SOURCE;
	return selector;
}

static bool accepts(struct ibres_selector recv, struct ibres_selector message)
{
	return (recv.tag | recv.ignore) == (message.tag | recv.ignore) &&
	       (!recv.source || recv.source == message.source);
}

enum search_kind {
	BY_SELECTOR,
	BY_CONTEXT,
	BY_SOURCE
};

static bool is_expected(enum search_kind kind,
			const struct ibres_match_entry *entry,
			const struct ibres_match_entry *query)
{
	if (kind == BY_CONTEXT)
		return entry->context == query->context;
	if (kind == BY_SOURCE)
		return entry->selector.source == query->selector.source;
	return queue.role == IBRES_MATCH_RECEIVES ?
		       accepts(entry->selector, query->selector) :
		       accepts(query->selector, entry->selector);
}

static struct ibres_match_entry *
find_entry(enum search_kind kind, const struct ibres_match_entry *query)
{
	if (kind == BY_CONTEXT)
		return ibres_match_find_context(&queue, query->context);
	if (kind == BY_SOURCE)
		return ibres_match_find_source(&queue, query->selector.source);
	return ibres_match_find(&queue, &query->selector);
}

static void check_against_a_list(void)
{
	bool posted = sim_chance(50), queued[2000] = {};
	unsigned appends = 20 + sim_below(50), wildcard_percent = sim_below(60);
	size_t count = 0, i;

	ibres_match_init(&queue,
			 posted ? IBRES_MATCH_RECEIVES : IBRES_MATCH_MESSAGES);
	for (size_t step = 0; step < ARRAY_SIZE(queued); step++) {
		bool is_append = sim_chance(appends);
		enum search_kind kind =
			sim_chance(80) ? BY_SELECTOR : 1 + sim_below(2);
		struct ibres_match_entry query = {
			.selector = choose_selector(
				is_append == posted ? wildcard_percent : 0),
			.context = &entries[sim_below(200)],
		};

		if (is_append) {
			entries[count] = query;
			ibres_match_append(&queue, &entries[count]);
			queued[count++] = true;
			continue;
		}
		for (i = 0; i < count; i++) {
			if (queued[i] && is_expected(kind, &entries[i], &query))
				break;
		}
		sim_assert(find_entry(kind, &query) ==
			   (i < count ? &entries[i] : NULL));
		if (i < count && sim_chance(90)) {
			ibres_match_remove(&queue, &entries[i]);
			queued[i] = false;
		}
	}
	ibres_match_cleanup(&queue);
}

Test(match, finds_what_a_plain_list_finds)
{
	sim_for_each_seed(100, check_against_a_list);
}

/* A queue in which only the last entry matches the query. */
static struct scenario {
	enum ibres_match_role role;
	enum search_kind kind;
	uint64_t ignore; /* in the receives */
	bool any_source;
} scenario;

/* Takes the entry at the back of the queue, and puts it back, several times. */
static bool match_some(size_t count)
{
	struct ibres_match_entry *last = &entries[count - 1], query = *last;
	bool is_recv = scenario.role == IBRES_MATCH_MESSAGES;

	query.selector.ignore = is_recv ? scenario.ignore : 0;
	query.selector.source =
		is_recv && scenario.any_source ? IBRES_ANY_SOURCE : count;
	for (int i = 0; i < 8; i++) {
		if (find_entry(scenario.kind, &query) != last)
			return false;
		ibres_match_remove(&queue, last);
		ibres_match_append(&queue, last);
	}
	return true;
}

/* Steps a child through match_some(), up to a limit. */
static long count_instructions(size_t count, long limit)
{
	pid_t child = fork();
	long steps = 0;
	int status;

	if (!child) {
		if (!ptrace(PTRACE_TRACEME, 0, 0, 0) && !raise(SIGSTOP) &&
		    match_some(count))
			raise(SIGSTOP);
		_exit(1);
	}
	sim_assert_eq(waitpid(child, &status, 0), child);
	do {
		sim_assert_eq(ptrace(PTRACE_SINGLESTEP, child, 0, 0), 0);
		sim_assert_eq(waitpid(child, &status, 0), child);
		sim_assert(WIFSTOPPED(status));
	} while (WSTOPSIG(status) == SIGTRAP && ++steps < limit);
	kill(child, SIGKILL);
	waitpid(child, &status, 0);
	return steps;
}

/* Tags differ in the bits that are not ignored, if there are any. */
static long cost_at(size_t count, long limit)
{
	bool is_recv = scenario.role == IBRES_MATCH_RECEIVES;
	long cost;

	ibres_match_init(&queue, scenario.role);
	for (size_t i = 0; i < count; i++) {
		entries[i].selector = (struct ibres_selector){
			i << 40 | i, is_recv ? scenario.ignore : 0,
			is_recv && scenario.any_source ? IBRES_ANY_SOURCE :
							 i + 1};
		entries[i].context = &entries[i];
		ibres_match_append(&queue, &entries[i]);
	}
	/* The first search pays to index every entry. */
	sim_assert(match_some(count));
	cost = count_instructions(count, limit);
	ibres_match_cleanup(&queue);
	return cost;
}

static void check_flat_cost(struct scenario new_scenario)
{
	for (int role = 0; role <= IBRES_MATCH_MESSAGES; role++) {
		long limit;

		scenario = new_scenario;
		scenario.role = role;
		limit = 2 * cost_at(10, 1'000'000);
		sim_assert(cost_at(1000, limit) < limit);
		sim_assert(cost_at(MAX_ENTRIES, limit) < limit);
	}
}

Test(match, cost_is_flat_for_exact_tags)
{
	check_flat_cost((struct scenario){});
}

Test(match, cost_is_flat_when_protocol_bits_are_ignored)
{
	check_flat_cost((struct scenario){.ignore = 3ULL << 32});
}

Test(match, cost_is_flat_for_any_source)
{
	check_flat_cost((struct scenario){.any_source = true});
}

Test(match, cost_is_flat_for_any_tag)
{
	check_flat_cost((struct scenario){.ignore = UINT64_MAX});
}

Test(match, cost_is_flat_for_any_source_and_tag_in_one_communicator)
{
	check_flat_cost(
		(struct scenario){.ignore = UINT32_MAX, .any_source = true});
}

Test(match, cost_is_flat_by_context)
{
	check_flat_cost((struct scenario){.kind = BY_CONTEXT});
}

Test(match, cost_is_flat_by_source)
{
	check_flat_cost((struct scenario){.kind = BY_SOURCE});
}

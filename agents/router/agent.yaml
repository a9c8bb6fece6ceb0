name: router
version: 1.0.0
description: Sends a message to the right agent, and says why.
exports:
  - name: route
    handler: par_router.main:route
  - name: route_stream
    handler: par_router.main:route_stream
  - name: explain
    handler: par_router.main:explain
  - name: forget
    handler: par_router.main:forget
chat: route_stream
calls: ["*"]  # a caller can reach only the routes below, and those the operator adds
model: gateway
resources: {memory: 256MB}
timeout: 10m

settings:
  default: chat
  use_model: true
  embedder: memory  # it has the model, so the router needs no libraries of its own
  embedding_wait: 5
  recent_exchanges: 10
  kept_conversations: 1000
  kept_bytes: 100000000
  file_bytes: 4000000
  routes:
    chat:
      agent: chat
      export: chat
      description: Conversation, questions, explanations, prose, and anything no other route fits.
      input:
        message: $message
        conversation_id: $conversation_id
        conversation_history: $conversation_history
        system: $system
      keeps_history: true
      forget: forget
      examples:
        - What class of ship is that?
        - Hello!
        - Write a script for a two-minute wedding toast
        - I have a test tomorrow and I'm nervous
        - What's the difference between a list and a tuple?
        - How do I get rid of a bed bug?
        - Write a code of conduct for our club
        - Give me a description of Rome
        - Thanks, that function worked
        - Build me a reading list about the French Revolution
        - What does the latest research say about sleep?
        - What should I cook with leeks and two eggs?
        - My cat keeps knocking things off the table
        - Write a birthday message for my aunt
        - I'm feeling a bit low today
        - Make this paragraph sound more formal
        - Is it safe to freeze cooked rice?
        - How far away is the Moon?
        - Quelle est la capitale de l'Australie ?
        - I need a gift idea for a ten-year-old
        - Compare renting and buying a flat
        - ok
        - I missed my yoga class again
        - Write a script for a podcast intro about gardening
        - My blood test shows reduced kidney function
        - What does error code E4 mean on my dishwasher?
        - Is business class worth it on a six-hour flight?
        - I need a generator that can power a fridge during an outage
        - Cancel my magazine subscription, how do I word it?
        - Update the script so the villain appears in act one
        - Help me create a class schedule for next term
        - I need a decorator to redo my living room, what should I ask them?
        - Write a limerick about a programmer who hates Mondays
        - When would I use a class instead of a function?
        - Any tips for my first code review?
        - Write a SQL query for the top ten customers by revenue
        - Tell me the pros and cons of test-driven development
        - How do I undo my last git commit?
        - Write a job ad for a senior Python developer
        - Recommend a book on refactoring
    coder:
      agent: coder
      export: generate
      description: The user wants Python code written, fixed, refactored or given tests.
      tools: [execute_goal]
      input:
        goal_text: auto
        context: {requirements: $message, constraints: [no network]}
        files: $files
        conversation_history: $conversation_history
        allow_question: true
      examples:
        - Write a function that reverses a string
        - Implement binary search
        - Can you write a script to rename all files in a directory?
        - 'Fix this code: for i in range(10) print(i)'
        - Add unit tests for my slugify helper
        - Build a CLI that counts lines
        - Write a program that prints the primes below 100
        - Give me a dataclass for a 2D point
        - Create a class that wraps a priority queue
        - I'd like a small parser for INI files
        - Code a tic-tac-toe game
        - Rewrite the loop as a list comprehension
        - a function that checks whether a word is a palindrome
        - Create a function to validate a zip code
        - Write a function to merge overlapping intervals
        - Create a class representing a deck of cards that can shuffle and deal
        - Turn roman numerals into integers, in Python
        - Build a simple todo list app that saves to JSON
        - Generate a Python module for converting between temperature units
        - make a context manager that times a block
        - Write me a sudoku solver
        - Can you code the Luhn checksum?
        - My recursive function hits the recursion limit. Rewrite it iteratively.
        - Create a command-line tool to find duplicate files
        - Develop a small library for working with fractions
        - Optimize this function, it takes minutes on 10k rows
        - Program a Conway's Game of Life for the terminal
        - Create a thread-safe counter
        - Give me Python code for a moving average
        - Make a function that turns seconds into a string like 1h 5m
        - unit tests for a function that parses semantic versions
        - Fix the off-by-one error in my binary search
        - Write a generator that yields the rows of Pascal's triangle
        - Translate this pseudocode into working Python
        - Automate renaming my invoices to YYYY-MM-vendor.pdf
        - Create a JSON schema validator for flat objects
        - Split this 200-line function into smaller ones
        - Draft a dataclass for an invoice with line items and a total property
        - Write a program to simulate the Monty Hall problem
        - Could I get a helper that deep-merges two dicts?
      rules:  # 2 points choose a route; fewer leave it to embeddings; below 0 rules it out
        asks for code:
          points: 2
          patterns:
            - "@write|@change|@want ... @code"
            - "@write ... @computing"
            - "@write|@want ... @maybe_code ... @computing"
            - "@change ... @computing|@maybe_code ... @computing|@maybe_code"
            - "@write|@want a|an|some|me python"
            - "@write|@change ... in|to|into|using|with python"
            - "python @maybe_code|@code|code that|which|to|for"
            - "@write|@want ... python code"
            - "write|@want a|an|me ... script|program that|which|to"
            - "@write ... class that|which|with|representing"
            - "write|generate|@want code|tests to|that|which|for"
            - "@change this|my|the code"
            - "^|@polite implement|refactor|debug"
            - "^|@polite code|program a|an|me|up|the"
            - "^ a|an function that|which|to"
            - "^ regex|pytest|unit ... for"
            - "@write|@change ... ```"
            - "def ... return"
        changes the last answer:
          points: 2
          follows: 1
          patterns:
            - "^|@polite|@then @change|@edit|make|test it|them|that"
            - "^|@polite|@then @change|@edit ... it|@code|@maybe_code|@computing"
        changes earlier code:
          points: 2
          follows: 10
          patterns:
            - "@write ... tests|docstring|@code for|to it|them|that|this"
            - "@change|@edit|make the|that|your function|code|tests"
        refers to earlier code:
          points: 0
          follows: 10
          patterns:
            - "^ @then"
            - "^ ... it|its|them"
            - "^ ... the|that|your function|class|code|script|tests"
        may ask for code:
          points: 1
          patterns:
            - "^|@polite @write|@change|automate|given|solve"
            - "@write|@change|@want ... @maybe_code|code"
            - "@code|script|python|py|traceback|refactor|debug|pseudocode|```"
            - "@computing ... @computing"
        asks for an explanation:
          points: -1
          patterns:
            - "^ explain|describe|why|when|who|which|should|is|are|does"
            - "^ what is|are|does|s|makes"
            - "difference between"
        names something else:
          points: -2
          patterns:
            - "@write|@change @article @prose"
            - "code of conduct|ethics"
        may mean something else:
          points: -1
          patterns:
            - "function|functions of"
            - "implement ... policy|plan|strategy|ban|law"
            - "in|a|an|some @other_language"
    research:
      agent: research
      export: research
      description: Facts that must be looked up on the web, such as news, prices and releases.
      input: {question: $message}
      rules:
        asks for a search:
          points: 2
          patterns:
            - "^|@polite @find_out"
            - "with|cite|citing sources|citations"
            - "cite your|the sources"
        asks about the world today:
          points: 2
          patterns:
            - "^ @asks ... @changing"
            - "^ who won"
        is about the user's own code:
          points: -2
          patterns: ["my|our|this @code|@maybe_code|code"]
    orchestrator:
      agent: orchestrator
      export: run
      description: One goal whose parts need several specialists, such as research and then coding.
      input: {goal: $message, files: $files}
      use_embeddings: false  # they see a message's subject, not how many parts it has
      rules:  # 3 points, since the rules of each part match too
        has several parts:
          points: 3
          patterns:
            - "^|@polite @find_out ... ... @write a|an|me|some ... @code|@maybe_code"
            - "^|@polite @find_out ... ... ... and|then @write|remember"
            - "^|@polite @write|@change ... @code ... ... and|then remember what|how"

  words:
    find_out: [find out, look up, research how, research what, research the, research whether,
               search the web, search online, search the internet, find sources]
    asks: [what, who, when, where, which, how much, how many, any]
    changing: [latest version, latest release, latest news, newest version, current version,
               current price, current president, current prime minister, current ceo, in the news,
               news about, news on, weather in, forecast for, exchange rate, stock price,
               population of]
    polite: [please, can you, could you, would you, help me]
    write: [write, create, make, build, generate, implement, develop, code up, put together,
            whip up, add, draft, give me, show me]
    change: [fix, debug, refactor, rewrite, optimize, optimise, patch, port, convert, simplify,
             clean up, speed up, modify, extend, update, split, translate, turn]
    edit: [add, change, remove, rename, handle, support, use, raise, return, document]
    then: [now, also, and, then, next]
    want: [need, want, would like, d like, looking for, i get]
    article: [a, an, the, my, this, me a, me an, a short, me a short]
    code: [function, functions, func, unit test, unit tests, pytest, test cases, regex,
           regular expression, dataclass, context manager, parser, cli, command line, algorithm,
           type hints, docstrings, snippet, iterator, list comprehension, enum, argparse,
           error handling, solver, validator, formatter, encoder, decoder, tokenizer, simulator]
    maybe_code: [class, script, program, module, method, tests, generator, decorator, tool, library,
                 helper, utility, bug, error, loop, app, one liner]
    computing: [string, strings, int, ints, integer, integers, dict, dicts, array, json, csv, xml,
                files, directory, returns, yields, parses, retries, cache, queue, stack, heap,
                linked list, binary tree, trie, hash, thread, quicksort, mergesort, binary search,
                fibonacci, factorial, primes, matrix, recursion, recursive, api, checksum, cipher]
    prose: [poem, story, essay, email, letter, cover letter, haiku, song, joke, blog post, article,
            speech, summary, plan, study plan, limerick, message, paragraph, sentence, recipe,
            description, job ad, roadmap, itinerary, review]
    other_language: [javascript, typescript, java, rust, golang, ruby, php, kotlin, swift, bash,
                     powershell, sql, c++, "c#"]
